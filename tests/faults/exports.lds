{
  global:
    FaultIsDue;
    open; open64; openat; read; pread; pread64; preadv2; write; pwrite; pwrite64; fsync; fdatasync;
    ftruncate; ftruncate64; rename; mkdir; memfd_create; mmap; mmap64;
    __xstat; __xstat64; __fxstat; __fxstat64;
    socket; bind; listen; connect; accept4; sendmsg; recvmsg; send; recv;
  local: *;
};
