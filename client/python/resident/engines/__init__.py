"""The plug-ins behind `--load-format resident` in vLLM and SGLang. Nothing here is public.

The modules that are named after an engine are its plug-in. The others are the core, which knows no
engine and uses only Resident's public API.
"""
