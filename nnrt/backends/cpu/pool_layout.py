"""The memory through which the two halves of the thread pool talk."""

# A step is these four 64-bit words.
KERNEL, POINTERS, UNITS, CHUNKS = range(4)
STEP_WORDS = 4

# A loop has a step with no kernel at each end, whose `CHUNKS` is the distance to the other. Their
# arguments are these words, and then the address of each argument that moves, with its advance.
TURN, TURNS, GOES_ON, MOVES, FIRST_MOVE = range(5)  # `GOES_ON` is the address of a bool, or 0

# The words of the shared board. Those that different threads write are two cache lines apart.
SPACING = 16
YIELD = 0  # the address of the C function that gives up the core
ACTIVE = SPACING  # how many threads the running call wants; 0 between calls
STEP = 2 * SPACING
DONE = 3 * SPACING
RANGES = 4 * SPACING  # one for each thread: its next chunk in the low half, its end in the high
