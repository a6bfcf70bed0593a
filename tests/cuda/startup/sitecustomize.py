"""With this folder and its parent on PYTHONPATH, a new process gets the stand-in device."""

import stand_in

stand_in.install()
