#include "workspace.h"

#include <algorithm>
#include <array>
#include <vector>

#include "fences.h"

namespace lamina {
namespace {

// One block for each depth of nesting, so that growing for an inner lease never moves an outer.
struct Workspace {
  std::vector<Block> blocks;
  size_t depth = 0;
};

Workspace& workspace_of_kind(Kind kind) {
  thread_local std::array<Workspace, kKinds> workspaces;
  return workspaces[static_cast<size_t>(kind)];
}

}  // namespace

Lease::Lease(Kind kind, size_t bytes) {
  Workspace& workspace = workspace_of_kind(kind);
  if (workspace.depth == workspace.blocks.size()) workspace.blocks.emplace_back();
  Block& block = workspace.blocks[workspace.depth];
  bytes *= fences::kSpread;
  if (bytes > block.size() || !block.data()) {
    block = Block();  // First, so that the old and the new never have to fit together.
    block = Block(std::max<size_t>(bytes, 1));
    fences::forbid(block.data(), block.size());
  }
  data_ = block.data();
  depth_ = &workspace.depth;
  ++workspace.depth;
}

size_t reserved_bytes(Kind kind) {
  size_t bytes = 0;
  for (const Block& block : workspace_of_kind(kind).blocks) bytes += block.size();
  return bytes / fences::kSpread;
}

}  // namespace lamina
