"""Host-side fitting of a network with PEAQ's architecture to listening tests."""
