// Runs a kernel's blocks in turn. A block's threads are coroutines that change at each barrier.
// They change by longjmp, because swapcontext makes a system call.
#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <ucontext.h>

namespace {
constexpr unsigned kMostThreads = 1024, kStackBytes = 64 << 10;
char stacks[kMostThreads][kStackBytes];
jmp_buf scheduler, paused[kMostThreads];
bool started[kMostThreads], ended;
unsigned current;
void (*body)(const void*);
const void* arguments;

void pause_thread() {
  if (!_setjmp(paused[current])) _longjmp(scheduler, 1);
}

void serve_blocks() {
  for (;;) {
    body(arguments);
    ended = true;
    pause_thread();
  }
}

// Until its next barrier, or its end.
__attribute__((noinline)) bool resume(unsigned thread) {
  current = thread, ended = false;
  if (_setjmp(scheduler)) return ended;
  if (started[current]) _longjmp(paused[current], 1);
  started[current] = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[current], 0, kStackBytes};
  makecontext(&context, serve_blocks, 0);
  return setcontext(&context);
}
}  // namespace

extern "C" void wait_for_block() { pause_thread(); }

// Returns false if some threads end while others wait at a barrier.
extern "C" bool run_grid(void (*kernel)(const void*), const void* given, unsigned blocks,
                         unsigned threads, unsigned* block_index, unsigned* thread_index,
                         bool has_barriers) {
  body = kernel, arguments = given;
  for (*block_index = 0; *block_index < blocks; ++*block_index) {
    for (unsigned done = 0; done < threads;) {
      for (*thread_index = 0; *thread_index < threads; ++*thread_index) {
        done += has_barriers ? resume(*thread_index) : (body(arguments), true);
      }
      if (done && done < threads) {
        for (bool& flag : started) flag = false;
        return false;
      }
    }
  }
  return true;
}
