#include "core/device/step_context.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/base/text.h"
#include "core/device/cpu/touch_log.h"
#include "core/formula/formula.h"
#include "core/tensor/view.h"

namespace mini {
namespace {

[[noreturn]] void misuse(const std::string& message, const std::string& help) {
  throw Error({.code = Code::layer_invalid, .message = message, .help = help});
}

Shape as_multiplied(const Tensor& matrix, bool transposed) {
  return {matrix.dim(transposed ? -1 : -2), matrix.dim(transposed ? -2 : -1)};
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

Run::Run(StepContext& context)
    : step_(context.step), tensors_(context.tensors), context_(&context) {}

StepContext& Run::context() const {
  if (context_ != nullptr) return *context_;
  misuse("the layer declares formulas(), and then asks for something else than terms",
         "let each function of map() take and give a Term, or remove formulas() from setup()");
}

// NOLINTNEXTLINE(*-to-static)
void Run::write(const Tensor& out, const Term& value) { Formula::current().write(out, value); }

Tensor Run::at(Slot slot) const {
  const std::vector<Argument>& arguments = step_.arguments;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].slot == slot) return tensors_[i];
  }
  misuse(cat("the layer asks for ", slot.str(), ", which this step does not have"),
         "declare it in setup(); backward gets only what backward_reads() names, and no gradient "
         "of a label or index");
}

int Run::count(Role role) const {
  const std::vector<Argument>& arguments = step_.arguments;
  return static_cast<int>(std::count_if(arguments.begin(), arguments.end(),
                                        [&](const Argument& a) { return a.slot.role == role; }));
}

std::string_view Run::stage() const { return step_.name; }
BatchRandom Run::random() const { return {context().random, &context().state->job_batch}; }
bool Run::on_gpu() const { return context().device.kind() == DeviceKind::gpu; }
void* Run::stream() const {
  return context().stream != nullptr ? context().stream : context().device.stream();
}
uint64_t* Run::miss_slot() const { return &context().state->pending.miss.word; }

Tensor Run::temporary(const Shape& shape, Type type) {
  const Format format{shape, type};
  if (std::byte* lent = context().lend ? context().lend(format, nullptr) : nullptr)
    return context().tensor(lent, format);
  Workspace* pool = context().workspace;
  return context().tensor(
      pool != nullptr ? pool->take(format.bytes()) : context().own(format.bytes()), format);
}

Tensor Run::constant(const std::vector<float>& values) {
  const Format format{{std::ssize(values)}};
  std::byte* lent =
      context().lend && !values.empty() ? context().lend(format, values.data()) : nullptr;
  return context().tensor(lent != nullptr ? lent : context().own(format.bytes(), values.data()),
                          format);
}

void Run::scatter_add(const Tensor& out, const Tensor& indices, const Tensor& rows) {
  const Tensor table = out.reshaped({out.dim(0), -1});
  context().device.scatter_add(table, indices.reshaped({-1}),
                               rows.reshaped({indices.count(), table.dim(1)}), *this);
}

void Run::multiply(const Product& p) {
  const int rank = p.a.shape().rank();
  const Shape pairs = p.a.shape().slice(0, rank == 3 ? 1 : 0);
  const bool plain =
      !p.bias && !p.addend && !p.relu && (!is_narrow(p.a.type()) || p.apart == Product().apart);
  const bool matrices = (rank == 2 || (rank == 3 && plain)) && p.b.shape().rank() == rank &&
                        p.b.shape().slice(0, rank - 2) == pairs;
  const Shape a = matrices ? as_multiplied(p.a, p.transpose_a) : p.a.shape();
  const Shape b = matrices ? as_multiplied(p.b, p.transpose_b) : p.b.shape();
  if (!matrices || a[1] != b[0] || p.c.shape() != pairs + Shape{a[0], b[1]} ||
      (p.bias && p.bias.count() != b[1])) {
    misuse(cat("multiply() cannot make ", p.c.shape(), " from ", a, " times ", b),
           "reshape each to two axes that fit");
  }
  p.b.require_type(p.a.type());
  if (!is_narrow(p.a.type())) p.c.require_type(Type::f32);
  if (p.bias) p.bias.require_type(p.c.type());
  if (p.addend) p.addend.require_type(p.c.type());
  if (p.addend) p.addend.require_like(p.c);
  if (p.gelu && (!p.bias || p.addend || p.relu || p.gelu.format() != p.c.format()))
    misuse("multiply() cannot take this GELU",
           "give a tensor like c, a bias, and no addend or ReLU");
  for (const Tensor* tensor : {&p.a, &p.b, &p.c}) require_reachable(tensor->raw());
  // A step's products run in turn, so a recurrent layer's hundreds can share one workspace.
  Workspace* pool = context().workspace;
  const int64_t mark = pool != nullptr ? pool->mark() : 0;
  Lender lend = std::exchange(context().lend, nullptr);  // that workspace is not the layer's
  context().device.multiply(p, *this);
  context().lend = std::move(lend);
  if (pool != nullptr) pool->rewind(mark);
}

void Run::require_reachable(const void* pointer) const {
  if (pointer == nullptr || context().device.holds(pointer, 0)) return;
  const std::string home = context().device.foreign_home(pointer);
  if (home.empty()) return;
  throw Error(
      {.code = Code::wrong_device,
       .message = cat("a kernel on ", context().device.name(), " is given a pointer into ", home),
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
  if (context().touches != nullptr) context().touches->begin_launch(items, last_finishes);
  return context().touches != nullptr;
}

void Run::begin_item(int64_t item) const { context().touches->begin_item(item); }
void Run::end_watch() const { context().touches->end_launch(); }

void Run::require_rank(const Shape& shape, int indices) const {  // NOLINT(*-to-static)
  if (shape.rank() == indices) return;
  misuse(cat("for_each() over ", shape, " is given a kernel that takes ", indices,
             indices == 1 ? " index" : " indices"),
         "give the kernel one index for each axis, or pass a shape with that many");
}

}  // namespace mini
