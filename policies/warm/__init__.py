"""The default policy: measure what each device carries, stay warm, refuse what would not fit."""
