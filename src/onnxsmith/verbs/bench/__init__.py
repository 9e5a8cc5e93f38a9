"""`bench`. Nothing is imported here, since each worker's start and memory are measured."""
