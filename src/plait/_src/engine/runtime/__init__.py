"""Values, devices, and running a program on a back end. Private, but for what `plait` exports."""
