"""Audio file input."""

# The file suffixes that a directory search treats as audio.
AUDIO_SUFFIXES = {
    *(".wav", ".wave", ".bwf", ".rf64", ".bw64", ".w64", ".aif", ".aiff", ".aifc", ".caf", ".au", ".snd", ".sph"),
    *(".flac", ".wv", ".ape", ".tta", ".tak", ".alac", ".mlp", ".thd", ".dsf", ".dff"),
    *(".mp3", ".mp2", ".mp1", ".mpa", ".mpga", ".aac", ".adts", ".latm", ".loas", ".m4a", ".m4b", ".m4r", ".mpc"),
    *(".ogg", ".oga", ".opus", ".spx", ".mka", ".weba", ".wma", ".ac3", ".eac3", ".ec3", ".dts", ".amr", ".awb"),
    *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".3ga", ".mkv", ".webm", ".ogv", ".avi", ".wmv", ".asf", ".flv"),
    *(".ts", ".m2ts", ".mts", ".mpg", ".mpeg", ".vob", ".mxf", ".nut"),
}
