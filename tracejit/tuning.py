"""Every threshold of the cost model and the optimiser. None affects what is legal.

Time has one unit, *work*: one simple operation, such as an addition, on one 8-byte lane of a
vector. `ir/elements.py` gives the work of each element op, and `analysis/costs.py` that of a node.
"""

# The cost model

#: Work in a nanosecond, roughly, on one core.
NANOSECOND = 32
#: Work of a load or a store, and of one whose index comes from data.
MEMORY, GATHER = 2, 12
#: Factor on the work of an operation that is not vectorised.
SCALAR_PENALTY = 6
#: Work of starting a loop, and of calling a routine such as matmul.
LOOP_OVERHEAD, ROUTINE_CALL = 50, 5000
#: Work of a sort, a transform or a banded solve, for each element that it reads or writes.
ROUTINE_ELEMENT = 8
#: A library call on fewer elements is done by the time that a thread has started.
SHARED_CALL = 1 << 17
#: The largest sample without replacement that a kernel draws. Its set is on the stack.
MAX_DISTINCT_DRAWS = 2048
#: Iterations assumed of a `while` loop, and of a `for` loop whose length the example hides.
WHILE_TRIPS, UNKNOWN_TRIPS = 8, 32
#: Iterations under which a loop is too short to fill vectors or to repay tasks.
SHORT_LOOP = 16
#: Elements from which an array repays compiling on the first call.
LARGE_ARRAY = 50_000
#: Bytes of a cache line, and of the cache that a core has to itself.
CACHE_LINE, CORE_CACHE = 64, 1 << 20

# Compiling or not (`passes/gain.py`). Only the orders of magnitude matter.

#: Work of a NumPy call on arrays, and what each element adds to it.
NUMPY_CALL, NUMPY_ELEMENT = 600 * NANOSECOND, NANOSECOND
#: Work of a scalar operation in CPython, and what a driver's guards add to that.
PYTHON_STEP, DRIVER_STEP = 40 * NANOSECOND, 20 * NANOSECOND
#: Work of a random draw in NumPy, and of calling a kernel that draws or taking a lock for it.
NUMPY_DRAW, DRAWING_CALL = 300 * NANOSECOND, 400 * NANOSECOND
#: The share of the plain time that kernels are counted on to save, as they take time too.
SAVED_SHARE = 0.75
#: Work lost, under which a fallback is not worth the surprise.
NOTICEABLE_LOSS = 10_000 * NANOSECOND
#: The most elements of an array that the object compiler holds in registers, and the most that it
#: loops over. NumPy's own loops are quicker on more, and sum them in halves.
LONGEST_VECTOR, SMALL_ARRAY = 16, 128
#: The work in a driver's own loops that is worth a second compile, and how many times the work
#: of its kernels that has to be.
PYTHON_BOUND_WORK, PYTHON_BOUND_RATIO = 2_000_000 * NANOSECOND, 4
#: Iterations assumed of a `while` loop, when asking if it could lose that much.
LONG_WHILE_TRIPS = 64
#: Factors by which a loop is imagined to grow, to find the length at which it starts to lose.
GROWTHS = (4, 16, 64, 256, 4096, 65536)

# The cost of one short call (`passes/call_cost.py`)

#: Work of an operation on Python numbers, and of a call of a `math` function.
NUMBER_STEP, MATH_CALL = 20 * NANOSECOND, 45 * NANOSECOND
#: Work of an operation on NumPy scalars or of indexing, and of a ufunc on a scalar or of a view.
NUMPY_SCALAR_STEP, NUMPY_SCALAR_CALL = 70 * NANOSECOND, 200 * NANOSECOND
#: Work of getting to a driver, of each step of its guards, and of a step that calls a function.
DRIVER_CALL, GUARD_STEP, GUARD_CALL = 450 * NANOSECOND, 25 * NANOSECOND, 80 * NANOSECOND
#: Comparing the dtype of some records, field by field.
GUARD_OF_RECORDS = 1000 * NANOSECOND
#: Work of a guard's converting a list to an array, and what each item adds to that.
CONVERSION, CONVERTED_ITEM = 3000 * NANOSECOND, 50 * NANOSECOND
#: Work of a step of a guard in machine code, and of one there that has to call Python.
NATIVE_STEP, STEP_IN_PYTHON = 2 * NANOSECOND, 250 * NANOSECOND
#: Work of calling a kernel, and of boxing each of its results.
KERNEL_CALL, KERNEL_RESULT = 60 * NANOSECOND, 20 * NANOSECOND
#: Work of a call beside which none of these matter.
LONG_CALL = 100_000 * NANOSECOND

# The prices of tracing and compiling (`runtime/budget.py`), fitted to the benchmark's programs

MICROSECOND, MILLISECOND = 1000 * NANOSECOND, 1_000_000 * NANOSECOND
#: Work of tracing: for each attempt, each instruction that it interprets and each node it records.
TRACED_ATTEMPT, TRACED_STEP, TRACED_NODE = 600 * MICROSECOND, 5 * MICROSECOND, 75 * MICROSECOND
#: The same for each inlined call, and for each variable and value that a snapshot holds.
TRACED_FRAME, TRACED_VALUE = 100 * MICROSECOND, 6 * MICROSECOND
#: The same for each byte of bytecode that it decodes.
DECODED_BYTE = 2 * MICROSECOND
#: What each array value adds to a trace's allowance, and what all of them can.
EARNED_BY_ARRAY, MOST_EARNED = MILLISECOND, 340 * MILLISECOND
#: Work of compiling: for each trace, and each of its nodes.
COMPILED_TRACE, COMPILED_NODE = 5 * MILLISECOND, 110 * MICROSECOND
#: Work for each LLVM instruction of a kernel: to lower and emit it, and to make it machine code.
EMITTED_INSTRUCTION, COMPILED_INSTRUCTION = 16 * MICROSECOND, 76 * MICROSECOND
INSTRUCTION = EMITTED_INSTRUCTION + COMPILED_INSTRUCTION
#: LLVM instructions that are expected of an array operation, before it has been lowered.
INSTRUCTIONS_PER_ARRAY_OPERATION = 15

# Choices made while tracing

#: Items of a list that may be converted to an array for each one that the call reads.
ITEMS_PER_READ = 4
#: Items that may be converted besides: for a read outside any loop, and for one in a loop.
SHORT_LIST, SHORT_LIST_IN_LOOP = 16, 256
#: Reads assumed of a loop that may end at any iteration, and of such a loop that has got hot.
UNBOUNDED_READS, HOT_LOOP_READS = 64, 2048
#: Items of nested tuples up to which a guard reads them all, needed or not.
MAX_OPENED_ITEMS = 128
#: Size on every side up to which our own loops multiply matrices faster than a call of BLAS.
SMALL_MATRIX = 8
#: Rows up to which BLAS spends most of a product packing the other matrix.
FLAT_MATRIX = 32
#: Work of a masked expression past which the skipped elements may outweigh packing the others.
MAX_MASKED_WORK = 100
#: Iterations up to which a loop over parts of large arrays is unrolled, so that they fuse; the
#: elements from which an array is large; and the operations that all the copies may come to.
MAX_FUSED_TRIPS, MIN_FUSED_ELEMENTS, MAX_FUSED_OPERATIONS = 27, 200_000, 200

# Trace passes

#: Nests and nodes at which straight-line code is cut, since LLVM's time grows faster than they do.
MAX_KERNEL_NESTS, MAX_KERNEL_NODES = 64, 2000
#: Elements up to which a statement that runs once may be left to NumPy (`passes/cold_code.py`).
MAX_COLD_ELEMENTS = 10_000
#: Factor by which a compiled call must outlast all such statements; and NumPy calls in a reduction.
COLD_CODE_SHARE, CALLS_PER_REDUCTION = 50, 3
#: Nodes in a branch that becomes a selection. Both sides then always run.
MAX_IF_CONVERTED = 48
#: Work from which an invariant map is hoisted and stored. A cheaper one is fused into its users.
MIN_HOISTED = 8
#: Overflow checks that the two range checks on a carried int must save.
MIN_CHECKS_SAVED = 3

# Blocking (`passes/blocking/`)

#: Bytes in a panel's largest array, and the rows that a panel has a multiple of.
PANEL_BYTES, MIN_PANEL_ROWS = 4 << 20, 128
#: Iterations, and elements of an array, from which a loop's reductions are computed in blocks.
MIN_BLOCKED_TRIPS, MIN_BLOCKED_ELEMENTS = 8, 100_000
#: Iterations in a block: of totals, and of matrix products.
BLOCKED_TOTALS, BLOCKED_PRODUCTS = 32, 128
#: Bytes of all the operands in a strip that goes through a block of totals.
STRIP_BYTES = 32 << 10
#: Blocks in a loop from which each sifts its strips, and the factor by which those are then longer.
MIN_SIFTED_BLOCKS, SIFTED_STRIPS = 2, 4
#: Factor by which each side of a matrix exceeds a block.
MATRIX_TO_BLOCK = 8
#: Factor by which a block's one product may exceed those that it stands for.
MAX_WASTE = 4

# Derivatives

#: Columns of a Jacobian that cost as much as one row: a batch shares its primal, and vectorises.
COLUMNS_PER_ROW = 2
#: Directions up to which a Jacobian is compiled for their exact number, so that small tangents
#: stay on the stack.
FEW_DIRECTIONS = 16
#: Inputs up to which `grad` takes forward mode where reverse mode refuses. Each array that depends
#: on them then takes that many times its memory.
MAX_GRADIENT_DIRECTIONS = 2048
#: Directions from which they may be the innermost axis of a tangent, and so fill its vectors.
MIN_INNER_DIRECTIONS = 5
#: The shortest side, and the least product of the sides, of a batch of contractions for BLAS.
MIN_BLAS_SIDE, MIN_BLAS_WORK = 4, 2**15

# Batches (`autodiff/batching/`)

#: Elements up to which an example's array is kept in scalars, and nodes that all those may come to.
MAX_SCALARISED, MAX_SCALARISED_NODES = 32, 2500
#: Iterations up to which a loop over such an array is written out.
MAX_SCALARISED_TRIPS = 8
#: Examples from which that repays compiling.
MIN_SCALARISED_BATCH = 8
#: Elements of a temporary for the whole batch: made to fill lanes, and made for a larger product.
MAX_EXPANDED, MAX_STACKED = 2**22, 2**26
#: Elements of an example's arrays up to which statements over the whole batch beat a loop.
SHORT_EXAMPLE = 64

# Polls

#: Iterations up to which a loop ends soon without a poll: with array statements, and without.
FEW_TRIPS, FEW_SCALAR_TRIPS = 16, 1 << 15
#: Work of an iteration, some 60 ms, from which several cannot run between two polls.
LONG_ITERATION = 2**31
#: Work in a gradient's loops from which it checksums an array that it reads again: so much, and so
#: much more for each element. From the last number on, some 4 ms, a poll may come, so it must.
MIN_CHECKED_WORK, CHECKED_WORK_PER_ELEMENT, MAX_UNCHECKED_WORK = 2**19, 2**10, 2**27
#: Work for each core between two polls of a threaded loop, some 30 ms.
POLL_BLOCK_WORK = 2**30
#: Vector steps for each core between those polls, at least, so that all cores have a share.
POLL_BLOCK_STEPS = 2
#: Factor by which a view may span more than its size, if a poll must hash it with its gaps.
MAX_WATCHED_SPREAD = 16
#: Operations through which a loop's bound is followed, to compute it before an outer loop.
MAX_BOUND_DEPTH = 4

# Storing or recomputing (`lowering/materialise.py`)

#: Elements up to which a reduction is written out as an expression.
SHORT_REDUCTION = 8
#: Work of an expression that reads no memory and is always recomputed, being no dearer than a load.
TRIVIAL = 2
#: Work that may be repeated for each element, to save a store and a load.
REPEATABLE = 7
#: Factors on that for a stencil, whose operand cannot stay in registers: in cache, and beyond it.
STENCIL_IN_CACHE, STENCIL_IN_MEMORY = 2, 4
#: Reads of each element from which the readers are no longer taken for a stencil.
MAX_STENCIL_READS = 6
#: Work that may be inlined into a scatter, which may run on scalars.
MAX_SCATTERED_WORK = 24
#: Work and height of one expression, which bound our recursion over it.
MAX_EXPRESSION_WORK, MAX_EXPRESSION_DEPTH = 2000, 60

# Fusion

#: Work of one iteration, and statements, at which a loop stops growing, so that registers suffice.
MAX_FUSED_WORK, MAX_FUSED_STATEMENTS = 4000, 160
#: Items that a statement looks back over for a loop to join, so that compile time stays linear.
FUSION_WINDOW = 24
#: Elements up to which a statement moves ahead of large ones, out of their way.
MAX_TABLE = 64
#: Factor by which a nest's work must exceed that of a statement which would run on scalars in it.
MIN_NEST_TO_SCALAR = 8
#: Length and number of rows up to which a sum over rows keeps its totals in registers.
TILE_LENGTH, TILE_ROWS = 32, 256
#: Nodes that are searched for an overwritten store, so that compile time stays linear.
DEAD_STORE_WINDOW = 64

# Unrolling

#: Iterations of a loop that is unrolled, and copies of a statement in nested ones: both bound code.
MAX_UNROLLED, MAX_UNROLLED_COPIES = 4, 256
#: Copies of a statement that touches elements of one or two bytes.
MAX_UNROLLED_NARROW_COPIES = 36
#: Such iterations in a large nest, which may have the nine values of a cell as its last axis.
MAX_UNROLLED_IF_LARGE = 9
#: Rows that unroll-and-jam adds into totals at once, saving loads and stores of those totals.
JAMMED_ROWS = 4
#: Rows that go together where each takes its own element of the same cache lines.
JAMMED_COLUMNS = 8

# Vectorisation

#: Work of an iteration under which latency limits a loop, so that it takes two registers at a time.
LIGHT_BODY = 400
#: Work of an iteration up to which updating a total limits a loop, and up to which it dominates.
CHEAP_BODY, TINY_BODY = 40, 10
#: Lanes that a second register may bring a loop up to, for bytes; more would spill.
MAX_LANES = 64
#: That second register is dropped if it adds an idle lane for each so many elements of a row.
IDLE_SHARE = 7
#: Lanes up to which a loop that waits for its totals takes more registers.
MAX_CHAINED_LANES = 16
#: Lanes past which nothing is gained where each is loaded on its own.
MAX_SCATTERED_LANES = 16
#: Lanes of the loops that transpose a matrix, or clear and combine partial totals.
COPY_LANES = 8
#: Elements of a window up to which windows are reduced side by side, one in each lane.
MAX_WINDOW = 256
#: Factors by which an outer loop must be the longer to get the lanes: of short loops, of windows.
OUTER_TO_SHORT, OUTER_TO_WINDOW = 2, 4
#: Iterations that fill enough lanes: of an outer loop in a nest, and of a user's loop.
MIN_OUTER_TRIPS, MIN_USER_TRIPS = 4, 3
#: Elements between lanes up to which whole vectors are loaded and shuffled.
MAX_DENSE_STRIDE = 4
#: Work saved for each lane by such an access, by any other, and by an op that has no vector form.
DENSE_GAIN, SCATTERED_GAIN, LANE_BY_LANE_GAIN = 1, -3, -2

# Threads. These decide how a sum is cut up, and so its last bits.

#: The least work that is worth handing to a thread, some 3 µs.
GRAIN = 100_000
#: The least work that is worth waking the workers for.
WAKING_WORK = 16 * GRAIN
#: Tasks of one loop, and of one that gives each `LONG_TASK` of work. Fixed limits keep the cuts
#: independent of the thread count. The second lets 24 or 48 cores finish at about the same time.
MAX_TASKS, MAX_LONG_TASKS, LONG_TASK = 64, 256, 8 * GRAIN
#: Tasks that are enough for a column, or for rows whose totals each task must clear and combine.
FEW_TASKS = 8
#: Rows that repay a task's own totals: with up to that many tasks, and with more.
ROWS_FOR_TOTALS = 32, 128

# Interchange and transposed copies

#: Contiguous elements in a strip that goes through a whole interchanged loop, to stay in cache.
STRIP_ELEMENTS = 1024
#: Rows in a strip where each lane has its own. More would evict one another.
STRIP_ROWS = 8
#: Reads along columns that repay writing one element of a transposed copy.
READS_PER_COPY = 6

# Sweeps and tiles over time (`lowering/sweeps.py`)

#: Elements, rows, and elements in a row, under which a nest is not worth sweeping.
MIN_SWEPT_ELEMENTS, MIN_SWEPT_ROWS, MIN_SWEPT_LENGTH = 4096, 24, 48
#: Factor by which a nest may be smaller than the largest, and still say which way the rows go.
BULK_SHARE = 8
#: Rows, and the further share of all rows, within which a row is near another or near an end.
NEAR_ROWS, NEAR_SHARE = 8, 32
#: Bytes in all its arrays from which a sweep pays: by itself, and over several steps.
MIN_SWEPT_BYTES, MIN_TILED_BYTES = 192 << 10, 96 << 10
#: Bytes from which a temporary becomes a rolling buffer.
MIN_ROLLING_BYTES = 512 << 10
#: Elements that a stage takes at a time, at least, to repay finding its rows.
SWEPT_ELEMENTS = 2048
#: Steps in a tile: at most, and as many as are worth having even in the cache that cores share.
MAX_TILED_STEPS, FEW_TILED_STEPS = 16, 4
#: Bytes that a wavefront may keep in use: in a core's own cache, and in the shared one.
TILE_CACHE, SHARED_CACHE = 768 << 10, 8 << 20
#: Work of a tile for each core, some 130 ms, since no poll comes during it.
MAX_TILE_WORK = 2**32
#: Factor by which a band must be taller than a seam, and by which it is if cores get several.
BAND_TO_SEAM, SEAMS_IN_SPARE_BAND = 2, 16
#: Bands for each core, so that one which is held up can leave some to the others.
MAX_BANDS_PER_CORE = 4
#: Work for one element, in a sweep and in a stage of it, from which that stage is compiled apart.
LONG_SWEEP, LONG_STAGE = 250, 12
#: The least work of a band.
BAND_GRAIN = 2 * GRAIN

# Cache hints

#: Bytes of an array from which a loop prefetches it, and how far ahead.
MIN_PREFETCHED, PREFETCH_DISTANCE = 1 << 20, 2048
#: Bytes of an array from which stores bypass the cache.
MIN_STREAMED = 32 << 20

# Emission

#: Stride up to which the backend loads or stores whole vectors and shuffles them.
MAX_INTERLEAVE = 8
#: Lanes past which a gather is written as a loop, to keep the code small.
MAX_GATHERED = 16
#: Nodes past which a vector loop's body is written once, and serves for the remainder too.
MAX_DUPLICATED = 64
#: Bytes up to which a temporary array is kept on the stack.
MAX_ON_STACK = 2048
#: Instructions from which a task is compiled apart from its kernel, and so on another core.
MIN_COMPILED_APART = 100
#: Pairs of inputs past which a loop tests them for overlap, so that code does not grow as they do.
MAX_OVERLAP_TESTS = 32
#: Exits that must export a scalar, and scalars that so many must export, for each to be saved once
#: where it is computed. So many do not fit in registers anyway.
MANY_EXITS, MANY_EXPORTS = 16, 16
#: Bytes from which an array of zeros comes from the system, which clears a page at its first use.
MIN_LAZY_ZEROS = 128 << 10
