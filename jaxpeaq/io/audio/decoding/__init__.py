"""Container validation and decoding of audio files. The entry point is `jaxpeaq.io.audio.reading`.

Decoders silently read a truncated file as a shorter one, and a concatenation of files as its first file. So `splitting`
first parses the sizes that the file declares (`chunks`, `containers`, `mp3`, `elementary_streams`), and returns its
parts, each verified to be complete. `ffmpeg` can decode any part, and `direct` decodes the most common formats faster.
`tracks`, `timestamps` and `channel_order` interpret what FFmpeg's demuxers report.
"""
