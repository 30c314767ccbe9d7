{ global: cu*; nvml*; standIn*; local: *; };
