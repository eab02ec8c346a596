// The stand-in for CUDA's libraries, in the program's process. It passes each call to layoutsmt,
// and does as it is told until the call has a result. channel.py is the other end.
//
// stand_in.py defines the macros, and appends a function for each call. No CUDA header is needed.
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>
#include <unwind.h>

#define EXPORT extern "C" __attribute__((visibility("default")))

// A struct that is passed by value, such as dim3.
template <typename T, int count> struct Fields { T values[count]; };
using Dim3 = Fields<uint32_t, 3>;

namespace {

enum Order : uint64_t {
  kReturn, kRead, kWrite, kMap, kUnmap, kCall, kPrint, kStack, kLookUp, kLength
};
struct Command { Order order; uint64_t words[4]; };

constexpr uint64_t kNotPermitted = 800;
constexpr size_t kMaxFrames = 48, kMaxNestedLaunches = 64;

// Each thread has a connection of its own, so calls need no lock.
thread_local int connection = -1;
thread_local pid_t connected_pid;
thread_local bool is_in_callback;
pthread_key_t closer;
sockaddr_un server;
// Tells this program from others that the run starts. A fork keeps it, as it keeps the kernels.
uint64_t identity[2];

// layoutsmt has hung up, which it does only when it ends the run.
[[noreturn]] void give_up() { _exit(125); }

// Returns false if the memory cannot be reached. As many bytes go by, so both ends stay in step.
bool transfer(void* data, size_t size, bool is_sending) {
  char spare[1024] = {};
  bool is_valid = true;
  for (size_t done = 0; done < size;) {
    char* at = is_valid ? static_cast<char*>(data) + done : spare;
    size_t most = is_valid || size - done < sizeof spare ? size - done : sizeof spare;
    ssize_t moved = is_sending ? send(connection, at, most, MSG_NOSIGNAL)
                               : recv(connection, at, most, 0);
    if (moved > 0) done += moved;
    else if (moved < 0 && errno == EFAULT && is_valid) is_valid = false;
    else if (moved == 0 || errno != EINTR) give_up();
  }
  return is_valid;
}

bool send_bytes(const void* data, size_t size) {
  return transfer(const_cast<void*>(data), size, true);
}

bool receive_bytes(void* data, size_t size) { return transfer(data, size, false); }

bool map_received_file(void* address, size_t size) {
  char byte;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))];
  iovec part = {&byte, 1};
  msghdr message = {};
  message.msg_iov = &part, message.msg_iovlen = 1;
  message.msg_control = control, message.msg_controllen = sizeof control;
  while (recvmsg(connection, &message, MSG_CMSG_CLOEXEC) != 1)
    if (errno != EINTR) give_up();
  if (!CMSG_FIRSTHDR(&message)) return false;
  int file;
  memcpy(&file, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof file);
  // Without MAP_FIXED, the address is taken only if it is free.
  void* mapped = mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (mapped != address && mapped != MAP_FAILED) munmap(mapped, size);
  return mapped == address;
}

void print_received(size_t size) {
  char text[4096];
  for (size_t part; size; size -= part) {
    receive_bytes(text, part = size < sizeof text ? size : sizeof text);
    fwrite(text, 1, part, stdout);
  }
  fflush(stdout);
}

// Sends the length of a file's path, an instruction's address in that file, and the path.
_Unwind_Reason_Code send_frame(_Unwind_Context* frame, void* count) {
  int is_exact;
  uintptr_t address = _Unwind_GetIPInfo(frame, &is_exact);
  address -= !is_exact;  // A return address may be on the line after the call.
  Dl_info info;
  link_map* file;
  if (dladdr1(reinterpret_cast<void*>(address), &info, reinterpret_cast<void**>(&file),
              RTLD_DL_LINKMAP)) {
    char own[1024] = {};
    const char* path = file->l_name;
    if (!*path && readlink("/proc/self/exe", own, sizeof own - 1) > 0) path = own;
    uint64_t header[] = {strlen(path), address - file->l_addr};
    if (*path) send_bytes(header, sizeof header), send_bytes(path, header[0]);
  }
  return ++*static_cast<size_t*>(count) < kMaxFrames ? _URC_NO_REASON : _URC_END_OF_STACK;
}

uint64_t carry_out(const Command& command) {
  void* address = reinterpret_cast<void*>(command.words[0]);
  size_t size = command.words[1];
  switch (command.order) {
    case kRead: return send_bytes(address, size);
    case kWrite: return receive_bytes(address, size);
    case kMap: return map_received_file(address, size);
    case kUnmap: return munmap(address, size) == 0;
    case kLength: return strlen(static_cast<char*>(address));
    case kPrint: return print_received(size), true;
    case kCall:
      is_in_callback = true;
      reinterpret_cast<void (*)(uint64_t, uint64_t, uint64_t)>(address)(
          command.words[1], command.words[2], command.words[3]);
      is_in_callback = false;
      return true;
    case kStack: {
      size_t count = 0;
      uint64_t end[2] = {};
      _Unwind_Backtrace(send_frame, &count);
      return send_bytes(end, sizeof end);
    }
    case kLookUp: {
      char name[256] = {};
      receive_bytes(name, size);
      return reinterpret_cast<uint64_t>(dlsym(RTLD_DEFAULT, name));
    }
    default: give_up();
  }
}

uint64_t call(const void* request, size_t size);

template <typename... Arguments> uint64_t forward(uint32_t number, Arguments... arguments) {
  char request[(sizeof number + ... + sizeof arguments)], *end = request;
  auto append = [&end](const auto& x) { memcpy(end, &x, sizeof x), end += sizeof x; };
  append(number), (append(arguments), ...);
  return call(request, sizeof request);
}

// The handler is reset on entry, so the access then ends the program as it would have.
void report_host_access(int number, siginfo_t* info, void*) {
  uint64_t address = reinterpret_cast<uint64_t>(info->si_addr);
  if (address - HEAP_START < HEAP_BYTES) forward(HOST_ACCESS_CALL, address);
  raise(number);
}

void disconnect(void*) { close(connection), connection = -1; }

void start() {
  // The path is read only once, since a program may clear its environment.
  const char* path = getenv(SOCKET_VARIABLE);
  server.sun_family = AF_UNIX;
  strncpy(server.sun_path, path ? path : "", sizeof server.sun_path - 1);
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  identity[0] = getpid(), identity[1] = now.tv_sec * 1000000000ull + now.tv_nsec;
  pthread_key_create(&closer, disconnect);
  struct sigaction action = {};
  sigaction(SIGSEGV, nullptr, &action);
  if (action.sa_handler != SIG_DFL) return;
  action.sa_sigaction = report_host_access;
  action.sa_flags = SA_SIGINFO | SA_RESETHAND;
  sigaction(SIGSEGV, &action, nullptr);
}

void connect_thread() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start);
  if (connection >= 0) close(connection);  // It is the parent's, from before a fork.
  connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), connected_pid = getpid();
  while (connect(connection, reinterpret_cast<sockaddr*>(&server), sizeof server))
    if (errno != EINTR) give_up();
  pthread_setspecific(closer, &closer);
  send_bytes(identity, sizeof identity);
}

uint64_t call(const void* request, size_t size) {
  if (is_in_callback) return kNotPermitted;
  int saved_errno = errno;
  if (connection < 0 || connected_pid != getpid()) connect_thread();
  fflush(stdout);  // The program may be stopped during the call.
  send_bytes(request, size);
  for (Command command;;) {
    receive_bytes(&command, sizeof command);
    if (command.order == kReturn) return errno = saved_errno, command.words[0];
    uint64_t answer = carry_out(command);
    send_bytes(&answer, sizeof answer);
  }
}

// `<<<>>>` pushes its configuration before the arguments are evaluated, and those may launch too.
struct Configuration { Dim3 grid, block; size_t shared_bytes; void* stream; };
thread_local Configuration configurations[kMaxNestedLaunches];
thread_local size_t pushed;

}  // namespace

EXPORT unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t bytes, void* stream) {
  configurations[pushed++ % kMaxNestedLaunches] = {grid, block, bytes, stream};
  return 0;
}

EXPORT int __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* bytes, void** stream) {
  // A kernel that is called as a plain function has none. Its empty grid is then reported.
  Configuration top = pushed ? configurations[--pushed % kMaxNestedLaunches] : Configuration{};
  *grid = top.grid, *block = top.block, *bytes = top.shared_bytes, *stream = top.stream;
  return 0;
}

EXPORT int __cudaGetKernel(const void** kernel, const void* stub) { return *kernel = stub, 0; }

// It returns a struct, which a function that is passed on could not.
EXPORT Fields<int, 5> cudaCreateChannelDesc(int x, int y, int z, int w, int kind) {
  return {{x, y, z, w, kind}};
}
