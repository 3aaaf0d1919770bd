/* nn.Sequential of (Conv2d, BatchNorm2d, ReLU, MaxPool2d) per channel count, then the mlp. */
#include "worker/models/layers.h"

void yk_build_cnn(yk_sequential *s) {
    yk_input_images(s);
    for (size_t i = 0; i < s->config->channels.count; i++) {
        yk_conv2d(s, (int64_t)s->config->channels.at[i], yk_padded(3, 1));
        yk_batch_norm2d(s);
        yk_activate(s, YK_RELU);
        yk_max_pool2d(s, (yk_window){.size = 2, .stride = 2});
        yk_end_block(s);
    }
    yk_add_classifier(s);
}
