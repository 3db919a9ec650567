"""Host-side generation of binaural test material like that of the auditory-attention paper."""
