/* These kernels compute one step of an LSTM's cells. lstm.c runs the matrix products between the
 * steps. */
#include "kernels/cuda/activation.cuh"

using namespace yk;

namespace {

enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATES };

/* One time step of every sample. A thread takes one unit of one sample. */
struct step {
    unsigned samples, steps, units, t;

    __device__ bool is_out_of_range() const { return thread_index() >= samples * units; }
    __device__ unsigned sample() const { return thread_index() / units; }
    __device__ unsigned state() const { return at(sample() * steps + t, 1, 0); }
    __device__ unsigned gate(unsigned which) const {
        return at(sample() * steps + t, GATES, which);
    }
    __device__ unsigned at(unsigned row, unsigned kinds, unsigned kind) const {
        return (row * kinds + kind) * units + thread_index() % units;
    }
};

template <typename T>
__global__ void forward(step s, const T *projected, const T *recurrent, const float *bias, T *h,
                        T *gates, float *cells) {
    if (s.is_out_of_range()) return;
    float gate_value[GATES];
    for (unsigned g = 0; g < GATES; g++) {
        const float z = static_cast<float>(projected[s.gate(g)]) + bias[s.at(0, GATES, g)] +
                        (s.t > 0 ? static_cast<float>(recurrent[s.at(s.sample(), GATES, g)]) : 0);
        gate_value[g] = g == CANDIDATE ? tanhf(z) : sigmoid(z);
        gates[s.gate(g)] = static_cast<T>(gate_value[g]);
    }
    const float before = s.t > 0 ? cells[s.state() - s.units] : 0;
    const float cell = gate_value[FORGET] * before + gate_value[INPUT] * gate_value[CANDIDATE];
    cells[s.state()] = cell;
    h[s.state()] = static_cast<T>(gate_value[OUTPUT] * tanhf(cell));
}

/* `carried` holds the gradients that step t + 1 passes back: first to h, and then to the cells. */
template <typename T>
__global__ void backward(step s, const T *dh, const T *gates, const float *cells, const T *h,
                         float *carried, T *dz, T *previous_h) {
    if (s.is_out_of_range()) return;
    const bool has_next = s.t + 1 < s.steps;
    float *const dcell = carried + s.samples * s.units + thread_index();
    const auto gate_value = [&](unsigned which) {
        return static_cast<float>(gates[s.gate(which)]);
    };
    const float i = gate_value(INPUT), f = gate_value(FORGET), g = gate_value(CANDIDATE),
                o = gate_value(OUTPUT);
    const float total =
        static_cast<float>(dh[s.state()]) + (has_next ? carried[thread_index()] : 0);
    const float tanh_cell = tanhf(cells[s.state()]);
    const float before = s.t > 0 ? cells[s.state() - s.units] : 0;
    const float dc = (has_next ? *dcell : 0) + total * o * (1 - tanh_cell * tanh_cell);
    dz[s.gate(INPUT)] = static_cast<T>(dc * g * i * (1 - i));
    dz[s.gate(FORGET)] = static_cast<T>(dc * before * f * (1 - f));
    dz[s.gate(CANDIDATE)] = static_cast<T>(dc * i * (1 - g * g));
    dz[s.gate(OUTPUT)] = static_cast<T>(total * tanh_cell * o * (1 - o));
    *dcell = dc * f;
    previous_h[s.state()] = s.t > 0 ? h[s.state() - s.units] : static_cast<T>(0.0f);
}

} // namespace

cudaError_t yk_cuda_lstm_cells(const yk_kernel_desc *desc, const yk_operands *operands, int t,
                               void *products, cudaStream_t stream) {
    const yk_type &h = desc->op == YK_OP_LSTM ? desc->outputs[0] : desc->inputs[0];
    const unsigned steps = desc->attributes.steps;
    const step s = {dim(h, 0) / steps, steps, dim(h, 1), unsigned(t)};
    const cudaLaunchConfig_t config = thread_for_each(s.samples * s.units, stream);
    return with_type(h.dtype, [&](auto type) {
        using T = decltype(type);
        if (desc->op == YK_OP_LSTM)
            return launch(config, forward<T>, s, input<T>(operands, 0),
                          static_cast<const T *>(products), input<float>(operands, 2),
                          output<T>(operands, 0), output<T>(operands, 1),
                          output<float>(operands, 2));
        return launch(config, backward<T>, s, input<T>(operands, 0), input<T>(operands, 1),
                      input<float>(operands, 2), input<T>(operands, 4),
                      static_cast<float *>(products), output<T>(operands, 0),
                      output<T>(operands, 1));
    });
}
