// Runs a kernel's blocks in turn. A block's threads are coroutines that change at each barrier.
#include <ucontext.h>
#include <vector>

namespace {
constexpr unsigned kMostThreads = 1024, kStackBytes = 32 << 10;
struct Block {
  ucontext_t scheduler, threads[kMostThreads];
  std::vector<char> stacks = std::vector<char>(kMostThreads * kStackBytes);
  bool done[kMostThreads];
  unsigned current;
  void (*body)(const void*);
  const void* arguments;
} block;

void start() {
  block.body(block.arguments);
  block.done[block.current] = true;
}
}  // namespace

extern "C" void wait_for_block() { swapcontext(&block.threads[block.current], &block.scheduler); }

// Returns false if some threads end while others wait at a barrier.
extern "C" bool run_grid(void (*body)(const void*), const void* arguments, unsigned blocks,
                         unsigned threads, unsigned* block_index, unsigned* thread_index,
                         bool has_barriers) {
  block.body = body, block.arguments = arguments;
  for (*block_index = 0; *block_index < blocks; ++*block_index) {
    for (unsigned t = 0; t < threads; ++t) {
      if (!has_barriers) {
        *thread_index = t;
        body(arguments);
        continue;
      }
      getcontext(&block.threads[t]);
      block.threads[t].uc_stack = {&block.stacks[t * kStackBytes], 0, kStackBytes};
      block.threads[t].uc_link = &block.scheduler;
      makecontext(&block.threads[t], start, 0);
      block.done[t] = false;
    }
    for (unsigned ended = 0; has_barriers && !ended;) {
      for (unsigned t = 0; t < threads; ++t) {
        *thread_index = block.current = t;
        swapcontext(&block.scheduler, &block.threads[t]);
        ended += block.done[t];
      }
      if (ended && ended < threads) return false;
    }
  }
  return true;
}
