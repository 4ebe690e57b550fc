"""The functions whose numbers, element types or refusals differ from Plait's, in CNTK's dialect."""
