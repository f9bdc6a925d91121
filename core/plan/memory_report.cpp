#include "core/plan/memory_report.h"

#include <algorithm>

#include "core/base/text.h"

namespace mini {
namespace {

std::string size_text(int64_t bytes) { return byte_size(static_cast<double>(bytes)); }

const PlannedNet& hungriest(const std::vector<PlannedNet>& nets) {
  return *std::max_element(nets.begin(), nets.end(), [](const PlannedNet& a, const PlannedNet& b) {
    return a.plan->arena_bytes < b.plan->arena_bytes;
  });
}

std::string largest_users(const Plan& plan) {
  constexpr size_t kListed = 5;
  std::vector<const Buffer*> all;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.last >= 0) all.push_back(&buffer);
  }
  std::stable_sort(all.begin(), all.end(), [](const Buffer* a, const Buffer* b) {
    return a->format.bytes() > b->format.bytes();
  });
  std::string text = "the largest buffers are";
  for (size_t i = 0; i < std::min(kListed, all.size()); ++i) {
    text += cat('\n', size_text(all[i]->format.bytes()), " for ", all[i]->content.str(), ' ',
                all[i]->format.shape);
  }
  return text;
}

// Takes the buffers whose first axis is the batch to shrink with it, and the others to stay.
std::string advice(const PlannedNet& planned, int64_t excess) {
  const Net& net = *planned.net;
  const Plan& plan = *planned.plan;
  const Shape& first = net.values.at(0).shape;
  const int64_t batch = first.rank() > 0 ? first[0] : 1;
  double per_batch = 0;
  double fixed = 0;
  for (const Buffer& buffer : plan.buffers) {
    const bool weights = buffer.content.kind == Content::Kind::param ||
                         buffer.content.kind == Content::Kind::param_diff;
    const auto bytes = static_cast<double>(buffer.format.bytes());
    if (buffer.in_arena() && weights) fixed += bytes;
    if (!buffer.key.empty() && buffer.content.is_value()) per_batch += bytes;
  }
  for (const auto& entry : plan.batches)
    per_batch += static_cast<double>(entry.second.format.bytes());
  per_batch += std::max(0.0, static_cast<double>(plan.arena_bytes) - fixed);

  constexpr double kHeadroom = 0.9;  // for the libraries' workspace
  const double share =
      kHeadroom * (per_batch - static_cast<double>(excess)) / std::max(per_batch, 1.0);
  for (auto size = static_cast<int64_t>(share * static_cast<double>(batch)); size >= 1; --size) {
    if (batch % size != 0) continue;
    return net.phase == Phase::train
               ? cat("set batch_size to ", size, " and multiply iter_size by ", batch / size,
                     ", for the same batch of ", batch)
               : cat("set the test net's batch_size to ", size, " and multiply test_iter by ",
                     batch / size);
  }
  return "even a batch of 1 does not fit: use smaller inputs, --precision bf16, or a larger device";
}

}  // namespace

int64_t memory_needed(const std::vector<PlannedNet>& nets) {
  std::map<std::string, int64_t> lasting;
  for (const PlannedNet& planned : nets) {
    for (const Buffer& buffer : planned.plan->buffers) {
      if (!buffer.key.empty()) lasting[buffer.key] = buffer.format.bytes();
    }
  }
  int64_t bytes = hungriest(nets).plan->arena_bytes;
  for (const auto& entry : lasting) bytes += entry.second;
  return bytes;
}

void advise_on_memory(Report& report, const PlannedNet& planned, int64_t excess) {
  report.help = advice(planned, excess);
  report.because = largest_users(*planned.plan);
  report.phase = name_of(planned.net->phase);
}

void require_memory(const std::vector<PlannedNet>& nets, int64_t available,
                    const std::string& device) {
  const int64_t needed = memory_needed(nets);
  if (needed <= available) return;
  const PlannedNet& worst = hungriest(nets);
  Report report{.code = Code::out_of_memory,
                .message = cat("the ", name_of(worst.net->phase), " net needs ", size_text(needed),
                               ", and ", device, " has ", size_text(available), " free")};
  advise_on_memory(report, worst, needed - available);
  throw Error(report);
}

}  // namespace mini
