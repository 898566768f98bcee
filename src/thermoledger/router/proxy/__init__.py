"""The path of a request: from the client, through placement, to a backend and back."""
