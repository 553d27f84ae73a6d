// A stack for one CUDA thread, so that it can wait at a barrier while the others run.
//
// ucontext only makes the first jump onto the stack. It costs a system call, so all later
// jumps are _longjmp's.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#include "pages.h"

namespace emu {

class Fiber {
 public:
  // Each `start` calls `body`, which must end by jumping elsewhere.
  explicit Fiber(void (*body)()) : body_(body) {
    static thread_local unsigned made = 0;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stack.make_usable(PAGE, SIZE);
    context.uc_stack.ss_size = SIZE - made++ % 61 * 1088;  // equal sizes would share cache lines
    makecontext(&context, enter, 0);
    being_made = this;
    if (!_setjmp(paused)) setcontext(&context);
  }

  [[noreturn]] void start() { _longjmp(beginning_, 1); }

  static constexpr size_t SIZE = 512 << 10;
  Pages stack{PAGE + SIZE + PAGE, false};
  jmp_buf paused;

 private:
  static void enter() {
    Fiber* volatile self = being_made;
    if (!_setjmp(self->beginning_)) _longjmp(self->paused, 1);
    self->body_();
  }

  static inline thread_local Fiber* being_made;
  void (*body_)();
  jmp_buf beginning_;
};

}  // namespace emu
