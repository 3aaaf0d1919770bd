/* Fusion merges a node with the only reader of its output, so that the output is never stored. */
#include <string.h>

#include "worker/graph/registry.h"
#include "worker/graph/transforms.h"

/* The only node that reads `value`. NULL if several do, or if the value leaves the graph. */
static yk_node *only_reader(yk_graph *graph, yk_value value) {
    for (int port = 0; port < YK_PORT_COUNT; port++)
        if (graph->ports[port] == value) return NULL;
    for (size_t i = 0; i < graph->parameter_count; i++)
        if (graph->parameters[i].contribution == value) return NULL;
    yk_node *reader = NULL;
    for (yk_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        for (int i = 0; i < node->input_count; i++) {
            if (node->inputs[i] != value) continue;
            if (reader != NULL) return NULL;
            reader = node;
        }
    }
    return reader;
}

/* Whether the other inputs of `next` are all computed before `node` runs. */
static bool can_move_up(const yk_node *node, const yk_node *next) {
    for (const yk_node *between = node + 1; between < next; between++)
        for (int i = 0; i < next->input_count; i++)
            for (int o = 0; o < between->output_count; o++)
                if (next->inputs[i] == between->outputs[o]) return false;
    return true;
}

/* Merges `node` with its reader, if it can. The merged node takes the place of `node` if its inputs
 * are ready there. Otherwise it takes the reader's, which suits only a node with no other outputs.
 */
static bool merge_with_reader(yk_graph *graph, yk_node *node) {
    const yk_op_def *def = yk_op_defs[node->op];
    yk_node *next = def->absorb != NULL ? only_reader(graph, node->outputs[0]) : NULL;
    if (next == NULL) return false;
    const bool stays = can_move_up(node, next);
    if ((!stays && node->output_count > 1) || !def->absorb(node, next)) return false;
    node->outputs[0] = next->outputs[0];
    node->ends_block = next->ends_block;
    if (!stays) *next = *node;
    yk_node *removed = stays ? next : node;
    const yk_node *end = graph->nodes + graph->node_count--;
    memmove(removed, removed + 1, (size_t)(end - removed - 1) * sizeof *removed);
    return true;
}

void yk_graph_fuse(yk_graph *graph) {
    for (size_t i = 0; i < graph->node_count;)
        if (!merge_with_reader(graph, &graph->nodes[i])) i++;
}
