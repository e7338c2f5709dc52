/* The kernels against libm, published answers and closed forms, on tapes written by hand.
 * Each driver runs on several threads that share one job, as it does under Python. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "rtsim.h"

extern const rt_target float32, float64, ode;

enum { THREADS = 4, STEPS = 40, MEMBERS = 1000, CLONES = 1536, STARTS = 37, MOST_ORDER = 20 };
static int passed, failed;

#define EXPECT(condition) \
    ((condition) ? (void)passed++ : (void)(failed++, printf("line %d: %s\n", __LINE__, #condition)))
#define LENGTH(array) ((int64_t)(sizeof(array) / sizeof *(array)))

static int go_on(void *context, double done) { return (void)context, !(done >= 0 && done <= 1); }
static const rt_watch watch = {go_on, NULL};

static int near(double found, double wanted, double tolerance)
{
    return fabs(found - wanted) <= tolerance * fabs(wanted);
}

/* Each thread gets its own number. */
static void on_threads(void *(*work)(void *))
{
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++)
        EXPECT(pthread_create(&threads[i], NULL, work, (void *)i) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

typedef struct {
    rt_tape tape;
    rt_instruction code;
    int32_t indices[12];
    union {
        float narrow[4];
        double wide[4];
    };
} program;

/* One instruction on one state. `indices` lists the outputs, the rows written, and the rest. */
static void write_tape(program *p, const rt_target *target, rt_instruction code, int64_t outputs,
                       int64_t rows, int64_t slide, const int32_t indices[12],
                       const double values[4])
{
    p->code = code;
    p->code.indices = outputs;
    memcpy(p->indices, indices, sizeof p->indices);
    for (int i = 0; i < 4; i++)
        target->real_bytes == 4 ? (p->narrow[i] = (float)values[i]) : (p->wide[i] = values[i]);
    p->tape = (rt_tape){.code = &p->code, .indices = p->indices, .values = (char *)p->wide,
                        .length = 1, .rows = rows, .states = 1, .outputs = outputs, .cost = 1000,
                        .index_count = 12, .value_bytes = 4 * target->real_bytes, .slide = slide};
    EXPECT(rt_check_tape(&p->tape, target) == NULL);
}

/* The answers that come with Salmon et al.'s Random123. */
static void test_philox(const rt_target *target)
{
    const uint64_t keys[] = {0, UINT64_MAX, 0x299f31d0a4093822};
    const uint32_t counters[][4] = {
        {0}, {~0u, ~0u, ~0u, ~0u}, {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}};
    const uint32_t answers[][4] = {{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8},
                                   {0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd},
                                   {0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}};
    for (int i = 0; i < 3; i++) {
        uint32_t words[4];
        target->philox(keys[i], counters[i], words);
        EXPECT(memcmp(words, answers[i], sizeof words) == 0);
    }
}

static double by_libm(rt_function which, double x)
{
    const double cdf = erfc(-x / sqrt(2)) / 2, sigmoid = 1 / (1 + exp(-x));
    switch (which) {
    case RT_FUNCTION_tanh: return tanh(x);
    case RT_FUNCTION_sigmoid: return sigmoid;
    case RT_FUNCTION_softplus: return log1p(exp(x));
    case RT_FUNCTION_relu: return fmax(x, 0);
    case RT_FUNCTION_elu: return x > 0 ? x : expm1(x);
    case RT_FUNCTION_silu: return x * sigmoid;
    case RT_FUNCTION_gelu: return x * cdf;
    case RT_FUNCTION_exp: return exp(x);
    case RT_FUNCTION_sqrt: return sqrt(x);
    case RT_FUNCTION_power: return pow(x, x);
    case RT_FUNCTION_log: return log(x);
    case RT_FUNCTION_log1p: return log1p(x);
    case RT_FUNCTION_expm1: return expm1(x);
    case RT_FUNCTION_erf: return erf(x);
    case RT_FUNCTION_sin: return sin(x);
    case RT_FUNCTION_cos: return cos(x);
    case RT_FUNCTION_tan: return tan(x);
    case RT_FUNCTION_atan: return atan(x);
    case RT_FUNCTION_atan2: return atan2(x, x);
    default: return NAN;
    }
}

#define LIST_ARITY(name, arity) arity,
static const int ARITIES[] = {RT_EACH_FUNCTION(LIST_ARITY)};

/* Every kernel runs, with x for each operand. Those that approximate are compared. */
static void test_functions(const rt_target *target)
{
    for (rt_function which = 0; which < RT_FUNCTIONS; which++) {
        program p;
        write_tape(&p, target, (rt_instruction){RT_MAP, 1, ARITIES[which], which, 0, 0}, 1, 2, 0,
                   (int32_t[12]){1, 1, 0}, (double[4]){0});
        double x[202] = {NAN}, y[202];
        for (int i = 1; i < LENGTH(x); i++)
            x[i] = (i - 101) / 16.0;
        EXPECT(target->evaluate(&p.tape, LENGTH(x), x, y, &watch) == RT_DONE);
        if (isnan(by_libm(which, 1)))
            continue;
        int all_near = isnan(y[0]) != 0;
        for (int i = 1; i < LENGTH(x); i++) {
            double wanted = by_libm(which, x[i]);
            double tolerance = target->real_bytes == 4 ? 1e-5 : 1e-13;
            all_near &= y[i] == wanted || near(y[i], wanted, tolerance)
                        || (isnan(y[i]) && isnan(wanted));
        }
        EXPECT(all_near);
    }
    volatile double least = 0x1p-1022;
    EXPECT(least / 2 != 0);
}

static const rt_target *sampling;
static rt_sample_job chain;
static program transition;

/* x+ = a x + (s + g x) noise, from 1. */
static void make_chain(const rt_target *target, double a, double s, double g)
{
    static const double one = 1;
    write_tape(&transition, sampling = target, (rt_instruction){RT_AFFINE, 2, 1, 0, 0, 0}, 2, 3, 0,
               (int32_t[12]){1, 2, 1, 2, 0, 2, 0}, (double[4]){0, s, a, g});
    chain = (rt_sample_job){.transition = &transition.tape, .steps = STEPS, .block = 384,
                            .start = &one, .input = &one, .input_rows = 1};
}

static double records[THREADS + 1][STEPS + 1][7];

static void *sample_slice(void *number)
{
    rt_moments moments = {records[(intptr_t)number][0], 0};
    sampling->sample(&chain, (intptr_t)number % THREADS * MEMBERS, MEMBERS, &moments, &watch);
    return NULL;
}

static void test_sampling(const rt_target *target)
{
    make_chain(target, 0.5, 1, 0);
    memset(records, 0, sizeof records);
    on_threads(sample_slice);
    sample_slice((void *)THREADS);
    EXPECT(memcmp(records[0], records[THREADS], sizeof records[0]) == 0);
    double *last = records[0][STEPS];
    for (int i = 1; i < THREADS; i++)
        rt_merge_record(last, records[i][STEPS], 2);
    EXPECT(last[0] == THREADS * MEMBERS && fabs(last[1]) < 0.08 && near(last[2], 4 / 3.0, 0.1));
    EXPECT(last[6] > 3 * 3 * last[2] && last[6] < 6 * 6 * last[2]);
    EXPECT(last[6] == last[5] * last[5]);

    /* Member 0's first deviate, from Philox's answer for zeros. */
    const double radius = sqrt(-2 * log((0x6627e8d5 + 0.5) / 0x1p32));
    const double angle = 2 * acos(-1) * (((0xe169c58d & 0x3fffffff) + 0.5) / 0x1p32 - 0.125);
    double first[2][7] = {{0}};
    chain.steps = 1;
    target->sample(&chain, 0, 1, &(rt_moments){first[0], 0}, &watch);
    EXPECT(near(first[1][1], 0.5 - radius * sin(angle), target->real_bytes == 4 ? 1e-5 : 1e-14));
}

static double found[THREADS];

static void *clone_population(void *number)
{
    double states[CLONES][2], growth[STEPS];
    for (int i = 0; i < CLONES; i++)
        states[i][0] = states[i][1] = 1;
    const rt_clone_job job = {CLONES, 1, 0, 1, 1, 0};
    float64.clone(&chain, &job, (intptr_t)number * CLONES, states[0], growth, &watch);
    found[(intptr_t)number] = growth[STEPS - 1];
    return NULL;
}

static double coldest;

static void *split_paths(void *number)
{
    const double gains[] = {1};
    const rt_split_job job = {gains, 384, 10, 1e-40, coldest};
    rt_split_result result;
    float64.split(&chain, &job, (intptr_t)number * job.chains, &result, &watch);
    found[(intptr_t)number] = result.reached * (double)result.hits / (384 * 10);
    return NULL;
}

static void test_rare_events(void)
{
    make_chain(&float64, 0.9, 0, 0.9);
    on_threads(clone_population);
    for (int i = 0; i < THREADS; i++)
        EXPECT(near(found[i], 1.62, 1e-9));

    program margin; /* x - 4 */
    write_tape(&margin, &float64, (rt_instruction){RT_AFFINE, 1, 1, 0, 0, 0}, 1, 2, 0,
               (int32_t[12]){1, 1, 0, 1, 0}, (double[4]){-4, 1});
    make_chain(&float64, 0, 1, 0);
    chain.readout = &margin.tape;
    chain.steps = 1;
    for (int tempered = 0; tempered < 2; tempered++) {
        coldest = tempered ? 1.25 : 0;
        on_threads(split_paths);
        double mean = (found[0] + found[1] + found[2] + found[3]) / 4;
        EXPECT(near(mean * (tempered ? 5 : 1), erfc(4 / sqrt(2)) / 2, 0.4));
    }
}

static rt_ode_job flow;

static void *integrate_slice(void *number)
{
    int64_t handed_over;
    ode.integrate(&flow, (intptr_t)number * STARTS, STARTS, &handed_over, &watch);
    return NULL;
}

/* x' = x^2 has the solution x0 / (1 - x0 t). */
static void test_integration(rt_method method)
{
    enum { COUNT = THREADS * STARTS, SERIES = MOST_ORDER + 2 };
    const rt_instruction square = {RT_MULTIPLY, 1, 2, 0, 0, 0};
    const double none[4] = {0}, times[] = {0, 0.3, 1};
    program field, series;
    if (method == RT_TAYLOR) {
        /* One product of x with a form of one term, whose series is that of x again. */
        const int32_t slope = 2 + SERIES, x = 2 * ode.lanes;
        write_tape(&field, &ode, square, 1, slope + SERIES, 0, (int32_t[12]){slope, slope}, none);
        write_tape(&series, &ode, (rt_instruction){RT_SERIES_UPDATE, 1, 3, slope + 1, 0, 0}, 1,
                   slope + SERIES, SERIES, (int32_t[12]){2, 2, x, x, x, 1, 0, 1}, (double[4]){1});
    } else {
        write_tape(&field, &ode, square, 1, 1 + RT_STAGE_ROWS, RT_STAGE_ROWS - 1,
                   (int32_t[12]){1, 1, 0, 0}, none);
    }
    /* The derivative along v is 2 x v. Half of it serves too, and makes Newton's method work. */
    program along;
    write_tape(&along, &ode, square, 1, 3, 0, (int32_t[12]){2, 2, 0, 1}, none);
    along.tape.inputs = 1;
    rt_tape at_point = along.tape;
    at_point.length = 0;
    double start[COUNT], x[COUNT][3];
    rt_report reports[COUNT];
    for (int i = 0; i < COUNT; i++)
        start[i] = i == 5 ? 2 : 0.5 - i / 50.0;
    flow = (rt_ode_job){
        .field = &field.tape, .series = method == RT_TAYLOR ? &series.tape : NULL,
        .most_order = MOST_ORDER, .precise_order = MOST_ORDER,
        .method = method, .dim = 1, .rate = 1, .rtol = 1e-11,
        .atol = 1e-13, .max_steps = 100000, .times = times, .outputs = 3, .start = start,
        .start_stride = 1, .switches = times, .input = none, .segments = 1, .states = x[0],
        .reports = reports, .radau_cost = 3, .at_point = &at_point, .along = &along.tape};
    on_threads(integrate_slice);
    int all_near = 1;
    for (int i = 0; i < COUNT; i++)
        for (int k = 0; k < 3 - (i == 5); k++)
            all_near &= near(x[i][k], start[i] / (1 - start[i] * times[k]), 1e-9);
    EXPECT(all_near);
    EXPECT(reports[5].status != RT_OK && isnan(x[5][2]) && near(reports[5].reached, 0.5, 1e-6));
}

static void test_quantiles(void)
{
    enum { COUNT = 1001 };
    double values[3][COUNT], found[3][3];
    for (int i = 0; i < COUNT; i++) {
        values[0][i] = pow(1.1, i * 10 % COUNT);
        values[1][i] = i % 2 ? NAN : 7;
        values[2][i] = NAN;
    }
    EXPECT(rt_quantiles(values[0], 3, COUNT, (double[]){0, 0.25, 1}, 3, found[0]) == RT_DONE);
    EXPECT(found[0][0] == 1 && near(found[0][1] / pow(1.1, 250), 1, 1e-12));
    EXPECT(found[1][0] == 7 && found[1][2] == 7 && isnan(found[2][1]));
}

static void test_modular_sums(void)
{
    enum { TERMS = 70, WIDTH = 5 };
    const uint64_t prime = ((uint64_t)1 << 61) - 1;
    uint64_t factors[TERMS], matrix[TERMS][WIDTH], sums[WIDTH];
    /* These are -1 and -(t + 1), so the sums are small. */
    for (int j = 0; j < TERMS; j++)
        for (int t = 0; t < WIDTH; t++)
            factors[j] = prime - 1, matrix[j][t] = prime - 1 - (uint64_t)t;
    rt_modular_sums(&(rt_modular_job){prime, 1, WIDTH, TERMS, 0, 1, NULL, NULL, factors, matrix[0]},
                    sums);
    for (int t = 0; t < WIDTH; t++)
        EXPECT(sums[t] == (uint64_t)(TERMS * (t + 1)));
}

static rt_recursion_job recursion;
static double weight_gradients[THREADS][16];

static void *differentiate_slice(void *number)
{
    ode.forward(&recursion, (intptr_t)number * STARTS, STARTS, &watch);
    ode.backward(&recursion, (intptr_t)number * STARTS, STARTS, weight_gradients[(intptr_t)number],
                 &watch);
    return NULL;
}

/* The step is x+ = x / 2. In place of its adjoint, a tape passes the cotangent on unchanged, and
 * sums its products with the states. */
static void test_recursion(void)
{
    static double x[THREADS * STARTS][STEPS + 1], by_start[THREADS * STARTS], one = 1;
    static program step, adjoint;
    write_tape(&step, &ode, (rt_instruction){RT_AFFINE, 1, 1, 0, 0, 0}, 1, 2, 0,
               (int32_t[12]){1, 1, 0, 1, 0}, (double[4]){0, 0.5});
    int32_t indices[12] = {1, 2};
    indices[2 + ode.width] = 1;
    write_tape(&adjoint, &ode, (rt_instruction){RT_OUTER, 1, ode.width + 1, ode.width, 0, 0}, 1, 3,
               0, indices, (double[4]){0});
    adjoint.tape.inputs = 1;
    for (int i = 0; i < THREADS * STARTS; i++)
        x[i][0] = 1;
    recursion = (rt_recursion_job){
        .step = &step.tape, .adjoint = &adjoint.tape, .dim = 1, .results = 1, .sums = ode.lanes,
        .steps = STEPS, .states = {x, STEPS + 1, 1}, .following = {x[0] + 1, STEPS + 1, 1},
        .input = {&one, 0, 0}, .cotangents = {&one, 0, 0}, .by_start = {by_start, 1, 0},
        .by_row = {&one, 0, 0}};
    on_threads(differentiate_slice);
    EXPECT(x[THREADS * STARTS - 1][STEPS] == ldexp(1, -STEPS) && by_start[STARTS] == STEPS);
    /* The sum of (STEPS - k) / 2^k. */
    EXPECT(near(weight_gradients[1][0], STARTS * (2 * STEPS - 2 + ldexp(2, -STEPS)), 1e-14));
}

/* x+ = noise, measured once after the start: the measurement has the variance 2. */
static void test_filter(void)
{
    make_chain(&float64, 0, 1, 0);
    chain.steps = 2;
    rt_filter_report reports[3] = {{0}};
    double moments[3][2];
    const rt_filter_job job = {50001, (double[]){NAN, 2, NAN}, (double[]){1}, reports, moments[0]};
    EXPECT(float64.filter(&chain, &job, &watch) == RT_DONE);
    EXPECT(near(reports[1].log_weight, -1 - log(2) / 2, 0.02) && reports[1].effective < 25000);
    EXPECT(near(moments[1][0], 1, 0.03) && near(moments[1][1], 0.5, 0.05));
    EXPECT(near(moments[2][1], 1, 0.03) && near(reports[2].effective, 50001, 1e-12));
}

int main(void)
{
    const rt_target *samplers[] = {&float32, &float64};
    for (int i = 0; i < 2; i++) {
        test_philox(samplers[i]);
        test_functions(samplers[i]);
        test_sampling(samplers[i]);
    }
    test_rare_events();
    for (rt_method method = RT_DOPRI5; method <= RT_RADAU; method++)
        test_integration(method);
    test_recursion();
    test_filter();
    test_quantiles();
    test_modular_sums();
    printf("%d passed, %d failed\n", passed, failed);
    return failed != 0;
}
