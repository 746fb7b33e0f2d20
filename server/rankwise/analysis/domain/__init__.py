"""The plain data of the analysis: lanes, conditions, abstract values and memory."""
