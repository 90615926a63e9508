"""What is done to rows before a measure: column encoding, transforms and texture features."""
