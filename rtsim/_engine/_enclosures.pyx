# cython: language_level=3, boundscheck=False, wraparound=False
"""The binding of csrc/enclosures/enclosures.h. Callers have checked all sizes and places."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint8_t


cdef extern from "enclosures/enclosures.h" nogil:
    enum:
        RT_SUM, RT_KINK, RT_GATE, RT_PRODUCT, RT_CURVE, RT_JUMP, RT_KNOTS, RT_LAST_KNOT

    ctypedef struct rt_program:
        int64_t sides, states, steps, results
        const int64_t *kinds
        const int64_t *starts
        const int64_t *sources
        const int64_t *result_places
        const double *numbers

    ctypedef struct rt_journey:
        int64_t first, last, groups, spare
        double h

    ctypedef struct rt_ridges:
        int64_t states, count
        const int64_t *profiles
        const double *directions
        const double *weights
        const double *tables[2]

    ctypedef struct rt_lyapunov:
        rt_ridges ridges
        const double *P
        const double *slack

    ctypedef struct rt_enclosures:
        int (*enclose)(const rt_program *, const double *, double, int64_t, const double *,
                       const double *, double *, uint8_t *) noexcept nogil
        int (*bound)(const rt_lyapunov *, double, int, int64_t, int64_t, const double *,
                     double *) noexcept nogil
        int (*expect)(const rt_ridges *, int64_t, const double *, const double *,
                      double *) noexcept nogil
        int (*carry)(const rt_program *, const rt_journey *, int64_t, int64_t, const double *,
                     double *) noexcept nogil

    const rt_enclosures *rt_enclosures_for(const char *isa)

SUM, KINK, GATE, KNOTS, LAST_KNOT = RT_SUM, RT_KINK, RT_GATE, RT_KNOTS, RT_LAST_KNOT
PRODUCT, CURVE, JUMP = RT_PRODUCT, RT_CURVE, RT_JUMP


def _chunks(int64_t rows, int64_t cost):
    """The first row and the size of each chunk. Ctrl-C is heard between them."""
    cdef int64_t size = 8 * (1 + 2**22 // (cost + 1))
    for first in range(0, rows, size):
        PyErr_CheckSignals()
        yield first, min(size, rows - first)


def enclose(
    str isa, int64_t states, const int64_t[::1] kinds, const int64_t[::1] starts,
    const int64_t[::1] sources, const double[::1] numbers, const int64_t[::1] results,
    const double[:, ::1] basis, double widening, const double[:, ::1] centre,
    const double[:, ::1] half, double[:, :, ::1] forms, uint8_t[::1] needed,
):
    cdef const rt_enclosures *target = rt_enclosures_for(isa.encode())
    cdef rt_program program = rt_program(
        centre.shape[1], states, kinds.shape[0], results.shape[0], &kinds[0], &starts[0],
        &sources[0], &results[0], &numbers[0],
    )
    cdef int64_t first, count
    cdef const double *widths = NULL
    cdef int done
    for first, count in _chunks(centre.shape[0], sources.shape[0] * forms.shape[2]):
        if half is not None:
            widths = &half[first, 0]
        with nogil:
            done = target.enclose(&program, &basis[0, 0], widening, count, &centre[first, 0],
                                  widths, &forms[first, 0, 0], &needed[first])
        if not done:
            raise MemoryError


def carry(
    str isa, const int64_t[::1] kinds, const int64_t[::1] starts, const int64_t[::1] sources,
    const double[::1] numbers, const int64_t[::1] places, int64_t first_step, int64_t last_step,
    int64_t groups, int64_t spare, double h, const double[:, :, ::1] arguments,
    double[:, :, ::1] results,
):
    cdef const rt_enclosures *target = rt_enclosures_for(isa.encode())
    cdef rt_program program = rt_program(
        arguments.shape[1], 0, kinds.shape[0], places.shape[0], &kinds[0], &starts[0],
        &sources[0], &places[0], &numbers[0],
    )
    cdef rt_journey journey = rt_journey(first_step, last_step, groups, spare, h)
    cdef int64_t first, count, length = arguments.shape[2]
    cdef int64_t cost = sources.shape[0] * length * (last_step - first_step)
    cdef int done
    for first, count in _chunks(arguments.shape[0], cost):
        with nogil:
            done = target.carry(&program, &journey, length - 2, count, &arguments[first, 0, 0],
                                &results[first, 0, 0])
        if not done:
            raise MemoryError


cdef rt_ridges _ridges(const int64_t[::1] profiles, const double[:, ::1] directions,
                       const double[:, :, ::1] tables):
    cdef rt_ridges ridges
    ridges.count, ridges.states = directions.shape[0], directions.shape[1]
    ridges.profiles, ridges.directions, ridges.weights = &profiles[0], &directions[0, 0], NULL
    ridges.tables[0], ridges.tables[1] = &tables[0, 0, 0], &tables[1, 0, 0]
    return ridges


def bound(
    str isa, const int64_t[::1] profiles, const double[:, ::1] directions,
    const double[:, :, ::1] tables, const double[::1] weights, const double[:, ::1] P,
    const double[:, ::1] slack, double rate, bint is_noisy, const double[:, :, ::1] forms,
    double[:, ::1] out,
):
    cdef const rt_enclosures *target = rt_enclosures_for(isa.encode())
    cdef rt_lyapunov V = rt_lyapunov(_ridges(profiles, directions, tables), &P[0, 0], &slack[0, 0])
    cdef int64_t first, count, length = forms.shape[2]
    cdef int done
    V.ridges.weights = &weights[0]
    for first, count in _chunks(out.shape[0], (V.ridges.count + length) * forms.shape[1] * length):
        with nogil:
            done = target.bound(&V, rate, is_noisy, length - 2, count, &forms[first, 0, 0],
                                &out[first, 0])
        if not done:
            raise MemoryError


def expect(
    str isa, const int64_t[::1] profiles, const double[:, ::1] directions,
    const double[:, :, ::1] tables, const double[:, ::1] f, const double[:, ::1] s,
    double[:, ::1] out,
):
    cdef const rt_enclosures *target = rt_enclosures_for(isa.encode())
    cdef rt_ridges ridges = _ridges(profiles, directions, tables)
    cdef int64_t first, count
    cdef const double *noise = NULL
    cdef int done
    for first, count in _chunks(f.shape[0], ridges.count * ridges.states):
        if s is not None:
            noise = &s[first, 0]
        with nogil:
            done = target.expect(&ridges, count, &f[first, 0], noise, &out[first, 0])
        if not done:
            raise MemoryError
