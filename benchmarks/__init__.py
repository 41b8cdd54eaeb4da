"""condctl against a Kopf operator and a bare PATCH, on a real API server."""
