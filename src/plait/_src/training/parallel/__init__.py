"""What the distributed learners do, and how a trainer keeps its workers in step."""
