"""A blind pairwise listening test as a static web site, built from recordings of devices."""
