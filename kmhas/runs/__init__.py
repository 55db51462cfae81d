"""Run folders, and every format that kmhas stores, with its migrations."""
