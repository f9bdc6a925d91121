// A net at each of the shapes that its batches have had lately.
#pragma once

#include <list>

#include "core/engine/inspector.h"

namespace mini {

// A net at one set of shapes, ready to run.
struct Variant {
  Variant(Session& session, std::shared_ptr<const Net> of_net, const PlanRequest& request,
          bool inspected);
  Variant(const Variant&) = delete;
  Variant& operator=(const Variant&) = delete;
  ~Variant();

  std::shared_ptr<const Net> net;
  Plan plan;
  Executor executor;
  std::unique_ptr<Inspector> inspector;  // null unless inspected
};

class Variants {
 public:
  Variants(Session& session, const Net& net, PlanRequest request, bool inspected);

  const std::shared_ptr<Variant>& base() const { return base_; }

  // Throws if the net does not fit these shapes, or its weights would have to change with them.
  std::shared_ptr<Variant> with(Shapes shapes);

 private:
  Session& session_;
  PlanRequest request_;
  std::shared_ptr<Variant> base_;
  std::list<std::pair<Shapes, std::shared_ptr<Variant>>> others_;  // the last used comes first
};

}  // namespace mini
