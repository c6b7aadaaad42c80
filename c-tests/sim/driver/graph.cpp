// Captured graphs. A launch replays the nodes one after another on the launching stream.
#include "capture.h"

using namespace cusim;

namespace {

struct GraphExec : Object {
    static constexpr int KIND = CUSIM_GRAPH_EXEC;
    std::deque<Work> nodes;
    Clock launches;
};

// A graph whose capture has ended.
std::shared_ptr<Graph> finished_graph(CUgraph handle) {
    auto graph = find<Graph>(handle);
    require(graph->listed, CUDA_ERROR_ILLEGAL_STATE);
    return graph;
}

} // namespace

extern "C" {

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count) {
    return call(__func__, [&] {
        require(count);
        auto &all = find<Graph>(handle)->nodes;
        for (size_t i = 0; nodes && i < *count; ++i) {
            nodes[i] = i < all.size() ? reinterpret_cast<CUgraphNode>(&all[i]) : nullptr;
        }
        *count = nodes ? std::min(*count, all.size()) : all.size();
    });
}

CUresult cuGraphDestroy(CUgraph handle) {
    return call(__func__, [&] { retire(*finished_graph(handle)); });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph handle, unsigned long long /* flags */) {
    return call(__func__, [&] {
        auto graph = finished_graph(handle);
        create<GraphExec>(out, &current_context())->nodes = graph->nodes;
    });
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
    return call(__func__, [&] { destroy(*find<GraphExec>(handle)); });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
    return call(__func__, [&] {
        auto exec = find<GraphExec>(handle);
        auto stream = find_stream(stream_handle);
        forbid_capturing(*stream);
        Clock after = next_follows(*stream);
        after.add(exec->launches);
        enqueue(*stream, std::move(after), {});
        for (const Work &node : exec->nodes) submit(*stream, node);
        exec->launches = stream->clock;
    });
}

} // extern "C"
