"""Host-side input of audio files, tables and ratings, and atomic file output. `jaxpref` may import this package."""
