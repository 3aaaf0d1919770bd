#include "worker/models/model.h"

#include "base/memory.h"

static void (*const builders[])(yk_sequential *) = {
    [YK_MODEL_MLP] = yk_build_mlp,
    [YK_MODEL_CNN] = yk_build_cnn,
    [YK_MODEL_RESNET18] = yk_build_resnet,
    [YK_MODEL_RESNET34] = yk_build_resnet,
    [YK_MODEL_RESNET50] = yk_build_resnet,
    [YK_MODEL_MOBILENET_V2] = yk_build_mobilenet_v2,
    [YK_MODEL_EFFICIENTNET_B0] = yk_build_efficientnet_b0,
    [YK_MODEL_LSTM] = yk_build_lstm,
};

yk_status yk_model_layers(const yk_model *model, yk_pass_shape pass, yk_graph **out,
                          yk_error *err) {
    yk_graph *graph = NULL;
    YK_TRY(yk_graph_create(&graph, err));
    yk_sequential layers = {
        .graph = graph,
        .pass = pass,
        .config = &model->job->model,
        .label_smoothing = model->job->label_smoothing,
        .sample = model->sample,
        .scaling = pass.predicts ? (yk_byte_scaling){0} : model->scaling,
        .classes = model->classes,
    };
    builders[model->job->model.name](&layers);
    YK_RETURN_OR_DESTROY(yk_graph_check(graph, err), graph, out, yk_graph_destroy);
}

yk_status yk_model_graph(const yk_model *model, yk_pass_shape pass, yk_graph **out, yk_error *err) {
    yk_graph *graph = NULL;
    YK_TRY(yk_model_layers(model, pass, &graph, err));
    yk_graph_fuse(graph);
    if (pass.trains) {
        yk_graph_differentiate(graph);
        yk_graph_fuse(graph);
        yk_graph_recompute(graph, pass.recomputes);
    }
    YK_RETURN_OR_DESTROY(yk_graph_check(graph, err), graph, out, yk_graph_destroy);
}

yk_status yk_model_init(yk_model *model, const yk_job *job, yk_shape sample, int64_t classes,
                        yk_error *err) {
    *model = (yk_model){.job = job, .sample = sample, .classes = classes};
    YK_TRY(
        yk_model_graph(model, (yk_pass_shape){.samples = 1, .groups = 1}, &model->prototype, err));
    YK_TRY(YK_NEW(model->tensors, model->prototype->parameter_count, err));
    for (size_t i = 0; i < model->prototype->parameter_count; i++) {
        model->tensors[i] = model->prototype->parameters[i].tensor;
        model->tensors[i].name = model->prototype->parameters[i].name;
    }
    return YK_OK;
}

void yk_model_free(yk_model *model) {
    yk_graph_destroy(model->prototype);
    yk_free(model->tensors);
}
