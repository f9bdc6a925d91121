#include "core/device/step_context.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/base/text.h"
#include "core/device/cpu/touch_log.h"
#include "core/tensor/view.h"

namespace mini {
namespace {

[[noreturn]] void misuse(const std::string& message, const std::string& help) {
  throw Error({.code = Code::layer_invalid, .message = message, .help = help});
}

Shape as_multiplied(const Tensor& matrix, bool transposed) {
  return transposed ? Shape{matrix.dim(1), matrix.dim(0)} : matrix.shape();
}

}  // namespace

std::byte* StepContext::own(int64_t bytes, const void* content) {
  if (bytes == 0) return nullptr;
  if (owned_used == owned.size()) {
    owned.push_back(device.allocate(bytes));
    if (content != nullptr) device.copy(owned.back().get(), content, bytes);
  }
  std::byte* data = owned[owned_used++].get();
  if (!device.holds(data, bytes)) {
    misuse("the layer asks for other constants or temporaries than in its first run",
           "forward and backward must enqueue the same work each time");
  }
  return data;
}

Tensor StepContext::tensor(void* data, const Format& format) const {
  const uint32_t tag = Miss::tag(step_number, static_cast<int>(tensors.size()));
  return {data,
          format,
          device.kind(),
          {&state->pending.miss.word, touches != nullptr ? tag | Miss::kWatched : tag}};
}

Tensor Run::at(Slot slot) const {
  const std::vector<Argument>& arguments = context_.step.arguments;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].slot == slot) return context_.tensors[i];
  }
  misuse(cat("the layer asks for ", slot.str(), ", which this step does not have"),
         "declare it in setup(); backward gets only what backward_reads() names, and no gradient "
         "of a label or index");
}

int Run::count(Role role) const {
  const std::vector<Argument>& arguments = context_.step.arguments;
  return static_cast<int>(std::count_if(arguments.begin(), arguments.end(),
                                        [&](const Argument& a) { return a.slot.role == role; }));
}

std::string_view Run::stage() const { return context_.step.name; }
BatchRandom Run::random() const { return {context_.random, &context_.state->job_batch}; }
bool Run::on_gpu() const { return context_.device.kind() == DeviceKind::gpu; }
void* Run::stream() const {
  return context_.stream != nullptr ? context_.stream : context_.device.stream();
}
uint64_t* Run::miss_slot() const { return &context_.state->pending.miss.word; }

Tensor Run::temporary(const Shape& shape, Type type) {
  const Format format{shape, type};
  if (std::byte* lent = context_.lend ? context_.lend(format, nullptr) : nullptr)
    return context_.tensor(lent, format);
  Workspace* pool = context_.workspace;
  return context_.tensor(
      pool != nullptr ? pool->take(format.bytes()) : context_.own(format.bytes()), format);
}

Tensor Run::constant(const std::vector<float>& values) {
  const Format format{{std::ssize(values)}};
  std::byte* lent =
      context_.lend && !values.empty() ? context_.lend(format, values.data()) : nullptr;
  return context_.tensor(lent != nullptr ? lent : context_.own(format.bytes(), values.data()),
                         format);
}

void Run::scatter_add(const Tensor& out, const Tensor& indices, const Tensor& rows) {
  const Tensor table = out.reshaped({out.dim(0), -1});
  context_.device.scatter_add(table, indices.reshaped({-1}),
                              rows.reshaped({indices.count(), table.dim(1)}), *this);
}

void Run::multiply(const Product& p) {
  const bool matrices = p.a.shape().rank() == 2 && p.b.shape().rank() == 2;
  const Shape a = matrices ? as_multiplied(p.a, p.transpose_a) : p.a.shape();
  const Shape b = matrices ? as_multiplied(p.b, p.transpose_b) : p.b.shape();
  if (!matrices || a[1] != b[0] || p.c.shape() != Shape{a[0], b[1]} ||
      (p.bias && p.bias.count() != b[1])) {
    misuse(cat("multiply() cannot make ", p.c.shape(), " from ", a, " times ", b),
           "reshape each to two axes that fit");
  }
  p.b.require_type(p.a.type());
  if (p.a.type() != Type::bf16) p.c.require_type(Type::f32);
  if (p.bias) p.bias.require_type(p.c.type());
  for (const Tensor* tensor : {&p.a, &p.b, &p.c}) require_reachable(tensor->raw());
  // A step's products run in turn, so a recurrent layer's hundreds can share one workspace.
  Workspace* pool = context_.workspace;
  const int64_t mark = pool != nullptr ? pool->mark() : 0;
  Lender lend = std::exchange(context_.lend, nullptr);  // that workspace is not the layer's
  context_.device.multiply(p, *this);
  context_.lend = std::move(lend);
  if (pool != nullptr) pool->rewind(mark);
}

void Run::require_reachable(const void* pointer) const {
  if (pointer == nullptr || context_.device.holds(pointer, 0)) return;
  const std::string home = context_.device.foreign_home(pointer);
  if (home.empty()) return;
  throw Error(
      {.code = Code::wrong_device,
       .message = cat("a kernel on ", context_.device.name(), " is given a pointer into ", home),
       .help = "take every tensor from Run, and send host values with Run::constant()"});
}

void Run::require_reachable_views(const void* kernel, size_t bytes) const {
  const auto* words = static_cast<const uint64_t*>(kernel);
  for (size_t i = 1; i < bytes / sizeof(uint64_t); ++i) {
    if (std::memcmp(words + i, &detail::kViewMark, sizeof(uint64_t)) == 0)
      require_reachable(bits_as<const void*>(words[i - 1]));
  }
}

bool Run::begin_watch(const Shape& items, bool last_finishes) const {
  if (context_.touches != nullptr) context_.touches->begin_launch(items, last_finishes);
  return context_.touches != nullptr;
}

void Run::begin_item(int64_t item) const { context_.touches->begin_item(item); }
void Run::end_watch() const { context_.touches->end_launch(); }

void Run::require_rank(const Shape& shape, int indices) const {  // NOLINT(*-to-static)
  if (shape.rank() == indices) return;
  misuse(cat("for_each() over ", shape, " is given a kernel that takes ", indices,
             indices == 1 ? " index" : " indices"),
         "give the kernel one index for each axis, or pass a shape with that many");
}

}  // namespace mini
