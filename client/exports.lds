/* The pattern excludes resident_v1_ and resident__, the prefixes of the generated messages. */
{ global: resident_[a-z][a-z]*; local: *; };
