"""The automatic schedules for a GPU: for each kind of part, the block that one program computes."""
