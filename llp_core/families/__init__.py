"""What kind of label a row has, and what follows from that for a total of labels."""
