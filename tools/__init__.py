"""Scripts for contributors. They are not installed with the packages."""
