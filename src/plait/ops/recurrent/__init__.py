"""Operations on whole sequences that are exported at the top level."""

__all__: list[str] = []
