/* The `lstm` model: nn.Embedding, nn.LSTM and nn.Linear, named `embedding`, `lstm` and `fc`. Each
 * window of text starts from a state of zeros, and each character predicts the next. */
#include "worker/models/layers.h"

static void embed(yk_sequential *s) {
    const yk_type ids = {YK_F32, .shape = YK_SHAPE(s->pass.samples, s->sample.dims[0])};
    const yk_tensor tensor = {.shape = YK_SHAPE(s->classes, s->config->embedding)};
    const yk_value table =
        yk_layer_tensor(s, "weight", tensor, (yk_initializer){.spread = 1, .is_normal = true})
            ->value;
    yk_layer_end(s, YK_NODE(s->graph, YK_OP_EMBED, YK_WITH(.to.dtype = s->pass.activations),
                            yk_graph_input(s->graph, YK_PORT_SAMPLES, ids), table));
}

static yk_value lstm_tensor(yk_sequential *s, const char *kind, int layer, yk_shape shape) {
    yk_short_string name = {""};
    YK_APPEND(name.text, "%s_l%d", kind, layer);
    const yk_initializer initial = yk_fan_in_initializer((int64_t)s->config->hidden.at[0]);
    return yk_layer_tensor(s, name.text, (yk_tensor){.shape = shape}, initial)->value;
}

static void lstm_layer(yk_sequential *s, int layer) {
    const int64_t units = (int64_t)s->config->hidden.at[0], gates = 4 * units;
    const yk_value from_input = lstm_tensor(s, "weight_ih", layer, YK_SHAPE(gates, yk_width(s)));
    const yk_value from_past = lstm_tensor(s, "weight_hh", layer, YK_SHAPE(gates, units));
    const yk_value first_bias = lstm_tensor(s, "bias_ih", layer, YK_SHAPE(gates));
    const yk_value second_bias = lstm_tensor(s, "bias_hh", layer, YK_SHAPE(gates));
    const yk_value bias = YK_NODE(s->graph, YK_OP_ADD, YK_NO_ATTRIBUTES, first_bias, second_bias);
    const yk_attributes linear = {.to.dtype = s->pass.activations, .transpose_b = true};
    const yk_value projected = YK_NODE(s->graph, YK_OP_MATMUL, linear, s->x, from_input);
    yk_layer_end(s, YK_NODE(s->graph, YK_OP_LSTM, YK_WITH(.steps = (int)s->sample.dims[0]),
                            projected, from_past, bias));
    yk_end_block(s);
}

void yk_build_lstm(yk_sequential *s) {
    embed(yk_name_layer(s, "embedding"));
    for (int layer = 0; layer < s->config->layers; layer++) {
        if (layer > 0) yk_dropout(s, s->config->dropout, false);
        lstm_layer(yk_name_layer(s, "lstm"), layer);
    }
    yk_linear(yk_name_layer(s, "fc"), s->classes, true);
    yk_cross_entropy(s);
}
