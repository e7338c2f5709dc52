# cython: language_level=3, boundscheck=False, wraparound=False
"""The binding of csrc/rtsim.h. Tapes are checked here; callers have checked all other sizes."""

from cpython.buffer cimport PyBUF_ND, PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.math cimport isinf
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from .._errors import Error


cdef extern from "rtsim.h" nogil:
    ctypedef struct rt_instruction:
        int64_t operation

    ctypedef struct rt_tape:
        const rt_instruction *code
        const int32_t *indices
        const char *values
        int64_t length, rows, states, inputs, constants, outputs, cost
        int64_t index_count, value_bytes, angles, slide

    const int RT_STAGE_ROWS, RT_RADAU_PAIRS, RT_SERIES_UPDATE

    ctypedef struct rt_watch:
        int (*poll)(void *, double) noexcept nogil
        void *context

    ctypedef enum rt_outcome:
        RT_DONE
        RT_CANCELLED
        RT_NO_MEMORY

    ctypedef struct rt_constants:
        const double *values
        int64_t count, stride

    ctypedef struct rt_sample_job:
        const rt_tape *transition
        const rt_tape *readout
        int64_t noises
        uint64_t seed
        int64_t first_step, steps, block
        const double *start
        const double *start_std
        int64_t start_stride
        const double *input
        const double *input_width
        int64_t input_rows, input_stride
        rt_constants constants
        void *paths
        int64_t kept, path_columns, member_stride, step_stride, column_stride

    ctypedef struct rt_moments:
        double *records
        int64_t undefined_stds

    ctypedef struct rt_clone_job:
        int64_t members
        int power
        double floor, least_radius, most_radius
        int64_t free_steps

    ctypedef struct rt_split_job:
        const double *gains
        int64_t chains, moves
        double least_probability, coldest

    ctypedef struct rt_split_result:
        double reached
        int64_t hits, undefined

    ctypedef struct rt_filter_report:
        pass

    ctypedef struct rt_filter_job:
        int64_t particles
        const double *measured
        const double *precisions
        rt_filter_report *reports
        double *moments

    ctypedef struct rt_report:
        pass

    ctypedef struct rt_events:
        const rt_tape *tape
        int64_t stops, kinks
        int has_jumps, gives_up
        const double *levels
        int64_t level_stride
        double *stop_state

    ctypedef void *rt_zgetrf
    ctypedef void *rt_zgetrs

    ctypedef struct rt_lapack:
        rt_zgetrf zgetrf
        rt_zgetrs zgetrs

    ctypedef struct rt_ode_job:
        int method, across, most_order, precise_order, may_switch, resumes
        const rt_tape *field
        const rt_events *events
        const rt_tape *lift
        const rt_tape *series
        const rt_tape *at_point
        const rt_tape *along
        const rt_lapack *lapack
        const double *ceilings
        double radau_cost, rate, rtol, atol
        int64_t dim, max_steps
        const double *times
        int64_t outputs, time_stride
        const double *start
        int64_t start_stride
        const double *switches
        const double *input
        int64_t segments, channels, switch_stride, input_stride
        rt_constants constants
        double *states
        rt_report *reports

    ctypedef struct rt_records:
        void *data
        int64_t member_stride, step_stride

    ctypedef struct rt_row_report:
        pass

    ctypedef struct rt_recursion_job:
        const rt_tape *step
        const rt_tape *adjoint
        int across
        int64_t dim, channels, results, row_gradients, sums, steps, max_steps
        rt_row_report *reports
        void *kept
        rt_records last_states, states, input, following, cotangents, by_start, by_row

    ctypedef enum rt_kind:
        RT_FLOAT64

    ctypedef struct rt_target:
        int real_bytes, lanes, width, panel_rows, group
        rt_outcome (*evaluate)(
            const rt_tape *, int64_t, const double *, double *, const rt_watch *
        ) noexcept nogil
        rt_outcome (*sample)(
            const rt_sample_job *, int64_t, int64_t, rt_moments *, const rt_watch *
        ) noexcept nogil
        rt_outcome (*clone)(
            const rt_sample_job *, const rt_clone_job *, int64_t, double *, double *,
            const rt_watch *
        ) noexcept nogil
        rt_outcome (*split)(
            const rt_sample_job *, const rt_split_job *, int64_t, rt_split_result *,
            const rt_watch *
        ) noexcept nogil
        rt_outcome (*integrate)(
            const rt_ode_job *, int64_t, int64_t, int64_t *, const rt_watch *
        ) noexcept nogil
        rt_outcome (*filter)(
            const rt_sample_job *, const rt_filter_job *, const rt_watch *
        ) noexcept nogil
        rt_outcome (*forward)(
            const rt_recursion_job *, int64_t, int64_t, const rt_watch *
        ) noexcept nogil
        rt_outcome (*backward)(
            const rt_recursion_job *, int64_t, int64_t, double *, const rt_watch *
        ) noexcept nogil
        void (*philox)(uint64_t, const uint32_t *, uint32_t *) noexcept nogil
        void (*normal_pair)(const uint32_t *, double *) noexcept nogil

    const rt_target *rt_find_target(const char *isa, rt_kind kind)
    const char *rt_check_tape(const rt_tape *, const rt_target *)
    void rt_merge_record(double *into, const double *source, int64_t columns)
    rt_outcome rt_quantiles(const double *, int64_t, int64_t, const double *, int64_t, double *)
    void rt_chain_rule(const double *, int64_t, int64_t, int64_t, double *)

    ctypedef struct rt_modular_job:
        uint64_t prime
        int64_t rows, width, terms, row_step, term_step
        const int64_t *starts
        const int64_t *places
        const uint64_t *factors
        const uint64_t *matrix

    void rt_modular_sums(const rt_modular_job *job, uint64_t *out)


STAGE_ROWS, RADAU_PAIRS = RT_STAGE_ROWS, RT_RADAU_PAIRS


cdef class _Watch:
    """Lets Python handle signals and progress while a kernel runs, and keeps what it raises."""

    cdef rt_watch c
    cdef object poll, error

    def __cinit__(self, poll):
        self.poll = poll
        self.c.poll = _poll
        self.c.context = <void *>self

    cdef finish(self, rt_outcome outcome):
        if outcome == RT_NO_MEMORY:
            raise MemoryError("rtsim could not allocate a kernel's workspace")
        if outcome == RT_CANCELLED:
            raise self.error


cdef int _poll(void *context, double done) noexcept with gil:
    cdef _Watch watch = <_Watch>context
    try:
        PyErr_CheckSignals()
        if watch.poll is not None:
            watch.poll(done)
    except BaseException as error:
        watch.error = error
        return 1
    return 0


cdef inline int64_t _member_stride(int64_t members, int64_t size) noexcept:
    return size if members > 1 else 0


def can_run(str isa):
    return rt_find_target(isa.encode(), RT_FLOAT64) != NULL


def merge_records(double[:, ::1] into, const double[:, ::1] source):
    cdef Py_ssize_t step
    with nogil:
        for step in range(into.shape[0]):
            rt_merge_record(&into[step, 0], &source[step, 0], into.shape[1] // 3)


def quantiles(const double[:, ::1] values, const double[::1] levels, double[:, ::1] found):
    cdef rt_outcome outcome
    with nogil:
        outcome = rt_quantiles(
            &values[0, 0], values.shape[0], values.shape[1], &levels[0], levels.shape[0],
            &found[0, 0],
        )
    _Watch(None).finish(outcome)


def aligned(memory):
    """Its bytes from the first cache line on, less those of one line."""
    cdef _Array found = _array(memory, 1, 1)
    cdef int64_t first = -<int64_t>found.data & 63
    return memory[first : first + found.rows - 64]


def fill_slots(values, numbers, slots):
    """Bytes of either type get ``numbers[slots]``. False if one is too large for that type."""
    cdef _Array to = _array(values, 1, 1), given = _array(numbers, 1), places = _array(slots, 1)
    cdef bint is_single = to.rows < 8 * places.rows, overflows = False
    cdef int64_t i, slot
    cdef double number
    if to.rows < 4 * places.rows:
        _refuse("it does not fit its arguments")
    for i in range(places.rows):
        slot = (<int64_t *>places.data)[i]
        if slot < 0 or slot >= given.rows:
            _refuse("a slot lies outside the numbers")
        number = (<double *>given.data)[slot]
        if is_single:
            (<float *>to.data)[i] = <float>number
            overflows |= isinf(<float>number) and not isinf(number)
        else:
            (<double *>to.data)[i] = number
    return not overflows


def chain_rule(const double[:, :, :, ::1] jacobians, double[:, :, :, ::1] sensitivities):
    """Both have the members first, and then the steps."""
    cdef Py_ssize_t member
    with nogil:
        for member in range(jacobians.shape[0]):
            rt_chain_rule(
                &jacobians[member, 0, 0, 0], jacobians.shape[1], jacobians.shape[2],
                sensitivities.shape[3], &sensitivities[member, 0, 0, 0],
            )


def modular_sums(
    uint64_t prime, const uint64_t[::1] factors, const uint64_t[:, ::1] matrix,
    uint64_t[:, ::1] out, int64_t row_step, int64_t term_step,
    const int64_t[::1] starts=None, const int64_t[::1] places=None
):
    if not out.shape[0]:
        return
    cdef rt_modular_job job = rt_modular_job(
        prime=prime, rows=out.shape[0], width=out.shape[1], terms=factors.shape[0] // out.shape[0],
        row_step=row_step, term_step=term_step, starts=NULL, places=NULL, factors=&factors[0],
        matrix=&matrix[0, 0],
    )
    if starts is not None:
        job.starts, job.places = &starts[0], &places[0]
    with nogil:
        rt_modular_sums(&job, &out[0, 0])


cdef class Target:
    cdef const rt_target *c
    cdef readonly str kind, dtype
    cdef readonly int lanes, width, panel_rows, group

    def __cinit__(self, str isa, str kind):
        cdef int number = ("float32", "float64", "ode", "narrow", "ode32", "narrow32").index(kind)
        self.c = rt_find_target(isa.encode(), <rt_kind>number)
        if self.c == NULL:
            raise ValueError(f"this processor cannot run {isa}")
        self.kind = kind
        self.dtype = "float32" if self.c.real_bytes == 4 else "float64"
        self.width = self.c.width
        self.lanes, self.panel_rows, self.group = self.c.lanes, self.c.panel_rows, self.c.group

    def philox(self, uint64_t key, counter):
        cdef uint32_t[4] given = counter
        cdef uint32_t[4] words
        self.c.philox(key, given, words)
        return words

    def normal_pair(self, words):
        cdef uint32_t[2] given = words
        cdef double[2] deviates
        self.c.normal_pair(given, deviates)
        return deviates


cdef _refuse(fault):
    raise Error(f"rtsim made a tape that is unsafe to run: {fault}. Please report this.")


cdef class Tape:
    cdef rt_tape c
    cdef readonly Target target
    cdef readonly int64_t cost
    cdef object arrays

    def __cinit__(
        self, Target target, const int64_t[:, ::1] code, const int32_t[::1] indices,
        const unsigned char[::1] values, *, rows, states, inputs, constants, outputs, cost,
        slide, angles=0
    ):
        if code.shape[1] * sizeof(int64_t) != sizeof(rt_instruction):
            _refuse("its instructions have a wrong length")
        self.target, self.cost, self.arrays = target, cost, (code, indices, values)
        self.c = rt_tape(
            code=<const rt_instruction *>&code[0, 0], indices=&indices[0],
            values=<const char *>&values[0], length=code.shape[0], rows=rows, states=states,
            inputs=inputs, constants=constants, outputs=outputs, cost=cost,
            index_count=indices.shape[0], value_bytes=values.shape[0], slide=slide,
            angles=angles,
        )
        cdef const char *fault = rt_check_tape(&self.c, target.c)
        if fault != NULL:
            _refuse(fault.decode())

    def evaluate(self, const double[::1] arguments, double[::1] results):
        cdef _Watch watch = _Watch(None)
        cdef int64_t count = results.shape[0] // self.c.outputs
        cdef rt_outcome outcome
        if arguments.shape[0] != count * (self.c.states + self.c.inputs):
            _refuse("it does not fit its arguments")
        with nogil:
            outcome = self.target.c.evaluate(&self.c, count, &arguments[0], &results[0], &watch.c)
        watch.finish(outcome)


cdef const rt_tape *_optional_tape(Tape tape) noexcept:
    return NULL if tape is None else &tape.c


cdef const double *_optional_vector(const double[::1] vector) noexcept:
    if vector is None:
        return NULL
    return &vector[0]


cdef struct _Array:
    void *data
    int64_t rows, columns, depth
    int64_t stride  # from one member to the next


cdef _Array _array(array, int ndim, Py_ssize_t itemsize=sizeof(double)) except *:
    """A contiguous array that the caller keeps alive. A typed view would take far longer."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_ND)
    cdef bint fits = view.ndim == ndim and view.itemsize == itemsize
    cdef _Array found = _Array(view.buf, 1, 1, 1, 0)
    if fits:
        found.rows = view.shape[0]
        found.columns = view.shape[1] if ndim > 1 else 1
        found.depth = view.shape[2] if ndim > 2 else 1
        found.stride = _member_stride(found.rows, found.columns * found.depth)
    PyBuffer_Release(&view)
    if not fits:
        _refuse("it does not fit its arguments")
    return found


cdef rt_constants _constants(array) except *:
    if array is None:
        return rt_constants(NULL, 0, 0)
    cdef _Array found = _array(array, 2)
    return rt_constants(<double *>found.data, found.columns, found.stride)


cdef class Sampler:
    """An rt_sample_job. `paths` is (members, steps + 1, columns), with any strides."""

    cdef rt_sample_job c
    cdef const rt_target *target
    cdef object arrays

    def __cinit__(
        self, Tape transition, Tape readout, *, int64_t noises, uint64_t seed,
        int64_t first_step, int64_t steps, int64_t block, const double[:, ::1] start,
        const double[::1] start_std, const double[:, :, ::1] input,
        const double[::1] input_width, constants, paths
    ):
        self.target = transition.target.c
        self.arrays = (transition, readout, start, start_std, input, input_width, constants, paths)
        cdef size_t address = paths.ctypes.data
        strides = [stride // paths.itemsize for stride in paths.strides]
        self.c = rt_sample_job(
            transition=&transition.c, readout=_optional_tape(readout),
            noises=noises, seed=seed, first_step=first_step, steps=steps,
            block=block, start=&start[0, 0], start_std=_optional_vector(start_std),
            start_stride=_member_stride(start.shape[0], start.shape[1]), input=&input[0, 0, 0],
            input_width=_optional_vector(input_width), input_rows=input.shape[1],
            input_stride=_member_stride(input.shape[0], input.shape[1] * input.shape[2]),
            constants=_constants(constants), paths=<void *>address, kept=paths.shape[0],
            path_columns=paths.shape[2], member_stride=strides[0], step_stride=strides[1],
            column_stride=strides[2],
        )

    def run(self, int64_t first, int64_t count, poll, double[:, ::1] records=None):
        """Sample some members into `records`; returns how many met a std of NaN."""
        cdef _Watch watch = _Watch(poll)
        cdef rt_moments moments = rt_moments(NULL, 0)
        cdef rt_outcome outcome
        if records is not None:
            moments.records = &records[0, 0]
        with nogil:
            outcome = self.target.sample(&self.c, first, count, &moments, &watch.c)
        watch.finish(outcome)
        return moments.undefined_stds

    def clone(
        self, int64_t first, double[:, ::1] states, double[::1] growth, poll, *, int power,
        double floor, double least_radius, double most_radius, int64_t free_steps
    ):
        cdef _Watch watch = _Watch(poll)
        cdef rt_clone_job job = rt_clone_job(
            states.shape[0], power, floor, least_radius, most_radius, free_steps
        )
        cdef rt_outcome outcome
        with nogil:
            outcome = self.target.clone(&self.c, &job, first, &states[0, 0], &growth[0], &watch.c)
        watch.finish(outcome)

    def split(
        self, int64_t first, poll, *, const double[:, ::1] gains, int64_t chains, int64_t moves,
        double least_probability, double coldest
    ):
        cdef _Watch watch = _Watch(poll)
        cdef rt_split_job job = rt_split_job(
            &gains[0, 0], chains, moves, least_probability, coldest
        )
        cdef rt_split_result result
        cdef rt_outcome outcome
        with nogil:
            outcome = self.target.split(&self.c, &job, first, &result, &watch.c)
        watch.finish(outcome)
        return result.reached, result.hits, result.undefined

    def filter(
        self, int64_t particles, poll, *, const double[:, ::1] measured,
        const double[::1] precisions, double[:, ::1] reports, double[:, ::1] moments
    ):
        cdef _Watch watch = _Watch(poll)
        cdef rt_filter_job job = rt_filter_job(
            particles, &measured[0, 0], &precisions[0], <rt_filter_report *>&reports[0, 0],
            &moments[0, 0],
        )
        cdef rt_outcome outcome
        with nogil:
            outcome = self.target.filter(&self.c, &job, &watch.c)
        watch.finish(outcome)


cdef void *_routine(capsule) except NULL:
    return PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))


cdef class Integrator:
    """An rt_ode_job, from the named tuples of _simulate/methods.py and problem.py."""

    cdef rt_ode_job c
    cdef rt_events events
    cdef rt_lapack lapack
    cdef const rt_target *target
    cdef object arrays

    def __cinit__(
        self, stepping, control, problem, paths, Tape lift, ceilings, bint may_switch, bint resumes
    ):
        self.arrays = stepping, problem, paths, lift, ceilings
        if ceilings is not None:
            self.c.ceilings = <double *>_array(ceilings, 2).data
        self.c.lift, self.c.may_switch, self.c.resumes = _optional_tape(lift), may_switch, resumes
        self.c.rate, self.c.rtol, self.c.atol, self.c.max_steps, _ = control
        self._take_stepping(stepping, paths.stop_x)

        cdef _Array times = _array(problem.times, 2), start = _array(problem.starts, 2)
        cdef _Array switches = _array(problem.switches, 2), input = _array(problem.values, 3)
        self.c.times, self.c.time_stride = <double *>times.data, times.stride
        self.c.start, self.c.start_stride = <double *>start.data, start.stride
        self.c.switches, self.c.switch_stride = <double *>switches.data, switches.stride
        self.c.input, self.c.input_stride = <double *>input.data, input.stride
        self.c.outputs, self.c.dim = times.columns, start.columns
        self.c.segments, self.c.channels = switches.columns, input.depth
        self.c.constants = _constants(problem.constants)
        self.c.states = <double *>_array(paths.x, 3).data
        self.c.reports = <rt_report *>_array(paths.reports, 1, sizeof(rt_report)).data

    cdef _take_stepping(self, stepping, stop_x):
        cdef Tape field, series, at_point, along
        (
            self.c.method, field, self.c.across, events, series, orders, linearization, lapack,
            self.c.radau_cost,
        ) = stepping
        self.c.most_order, self.c.precise_order = orders
        if series is None and field.c.slide < RT_STAGE_ROWS - 1:
            _refuse("it has no room for the stages")
        if series is not None and (
            series.c.slide <= self.c.most_order | 1 or series.c.rows != field.c.rows
            or not series.c.length
            or series.c.code[series.c.length - 1].operation != RT_SERIES_UPDATE
        ):
            _refuse("it has no room for the series")
        self.target, self.c.field, self.c.series = field.target.c, &field.c, _optional_tape(series)
        if events is not None:
            self._take_events(events, stop_x)
        if linearization is not None:
            at_point, along = linearization
            self.c.at_point, self.c.along = &at_point.c, &along.c
        if lapack is not None:
            self.lapack.zgetrf = <rt_zgetrf>_routine(lapack[0])
            self.lapack.zgetrs = <rt_zgetrs>_routine(lapack[1])
            self.c.lapack = &self.lapack

    cdef _take_events(self, events, stop_x):
        cdef Tape tape
        cdef _Array table
        tape, levels, self.events.kinks, self.events.has_jumps, self.events.gives_up = events
        self.events.tape, self.c.events = &tape.c, &self.events
        if levels is not None:
            table = _array(levels, 2)
            self.events.levels, self.events.stops = <double *>table.data, table.columns
            self.events.level_stride = table.stride
            self.events.stop_state = <double *>_array(stop_x, 2).data

    def run(self, int64_t first, int64_t count, poll):
        """Integrate some members; returns how many were handed over."""
        cdef _Watch watch = _Watch(poll)
        cdef rt_outcome outcome
        cdef int64_t handed_over = 0
        with nogil:
            outcome = self.target.integrate(&self.c, first, count, &handed_over, &watch.c)
        watch.finish(outcome)
        return handed_over


cdef class Recursion:
    """An rt_recursion_job. Its arrays are (members, steps, numbers); one member may serve all."""

    cdef rt_recursion_job c
    cdef const rt_target *target
    cdef list arrays

    def __cinit__(self, Tape step, bint across, states, input, crossings, kept, int64_t max_steps):
        self.target, self.arrays = step.target.c, [step, crossings, kept]
        self.c.step, self.c.across, self.c.max_steps = &step.c, across, max_steps
        self.c.dim, self.c.steps, self.c.channels = states.shape[2], input.shape[1], input.shape[2]
        self.c.states, self.c.input = self._records(states), self._records(input)
        if crossings is not None:
            reports, last_states = crossings
            self.c.last_states = self._records(last_states)
            self.c.reports = <rt_row_report *>_array(reports, 2, sizeof(rt_row_report)).data
        if kept is not None:
            self.c.kept = _array(kept, 1, 1).data

    cdef rt_records _records(self, array) except *:
        cdef Py_buffer view
        cdef Py_ssize_t size = self.target.real_bytes
        PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
        cdef bint fits = view.ndim == 3 and view.itemsize == size
        cdef rt_records found = rt_records(view.buf, 0, 0)
        if fits:
            fits = view.shape[2] < 2 or view.strides[2] == size
            found.member_stride = _member_stride(view.shape[0], view.strides[0] // size)
            found.step_stride = view.strides[1] // size
        PyBuffer_Release(&view)
        if not fits:
            _refuse("it does not fit its arguments")
        self.arrays.append(array)
        return found

    def write_to(self, following):
        self.c.following, self.c.results = self._records(following), following.shape[2]

    def pull_back_to(self, Tape adjoint, cotangents, by_start, by_row):
        self.arrays.append(adjoint)
        self.c.adjoint, self.c.by_start = &adjoint.c, self._records(by_start)
        self.c.cotangents, self.c.results = self._records(cotangents), cotangents.shape[2]
        self.c.by_row, self.c.row_gradients = self._records(by_row), by_row.shape[2]

    def forward(self, int64_t first, int64_t count, poll):
        cdef _Watch watch = _Watch(poll)
        cdef rt_outcome outcome
        with nogil:
            outcome = self.target.forward(&self.c, first, count, &watch.c)
        watch.finish(outcome)

    def backward(self, int64_t first, int64_t count, poll, double[::1] sums):
        cdef _Watch watch = _Watch(poll)
        cdef rt_recursion_job job = self.c
        cdef rt_outcome outcome
        job.sums = sums.shape[0]
        with nogil:
            outcome = self.target.backward(&job, first, count, &sums[0], &watch.c)
        watch.finish(outcome)
