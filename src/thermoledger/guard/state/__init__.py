"""What the guard keeps on disk: its journal, its locks and its black box."""
