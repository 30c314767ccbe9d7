{ global: resident_*; local: *; };
