"""Encoding of masters with a bit rate ladder, for launch.encode and launch.scenes."""
