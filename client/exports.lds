/* Not resident_v1_ or resident__, with which the generated messages begin. */
{ global: resident_[a-z][a-z]*; local: *; };
