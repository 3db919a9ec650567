"""Constants of BS.1387, and input limits, that every layer shares. Amplitudes are relative to a full scale of 1."""

SAMPLE_RATE = 48_000  # Hz
FRAME_SAMPLES = 2048
HOP_SAMPLES = 1024
INT16_FULL_SCALE = 32768  # The standard states its thresholds for 16-bit samples.
# -58 dBFS. Data begins where the mean magnitude of five consecutive samples exceeds it (§5.2.4.4).
SILENCE_AMPLITUDE = 40 / INT16_FULL_SCALE
MAX_RMS_AMPLITUDE = 10  # +20 dBFS, which only incorrectly scaled samples exceed
MAX_PEAK_AMPLITUDE = 100  # The limit for one sample. Alignment's decimated signals would overflow slightly above it.
SUPPORTED_SAMPLE_RATES = range(8_000, 384_001)  # Hz
DEFAULT_LEVEL_DB_SPL = 92.0  # playback level of a full-scale sine
FRAME_MULTIPLE = 3  # Divides every chunk's frame count: 3 FFT frames span exactly 16 filter bank frames.
LEVEL_ERROR_KEY = "level_error_db"  # key of the internal output that triggers the level guard's passes
