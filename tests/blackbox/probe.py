"""Tries things that a sandbox should refuse, and prints the error number of each, or 0."""

import ctypes
import fcntl
import platform
import socket
import sys
import termios
from collections.abc import Callable

LIBC = ctypes.CDLL(None, use_errno=True)
X86 = platform.machine() == "x86_64"
NEW_USER_NAMESPACE = 0x10000000
HIGH_BITS = 0xFFFFFFFF00000000


def call(x86: int, generic: int, *arguments: int) -> None:
    words = [ctypes.c_ulong(argument) for argument in arguments]
    if LIBC.syscall(ctypes.c_long(x86 if X86 else generic), *words) < 0:
        raise OSError(ctypes.get_errno(), "")


PROBES: dict[str, Callable[[], object]] = {
    "mount": lambda: call(165, 40, 1, 1, 1, 0, 0),
    "unshare": lambda: call(272, 97, NEW_USER_NAMESPACE | 1),
    "clone": lambda: call(56, 220, NEW_USER_NAMESPACE | 0x200),
    "clone3": lambda: call(435, 435, 0, 0),
    "setns": lambda: call(308, 268, 999, 0),
    "bpf": lambda: call(321, 280, 999, 0, 0),
    "keyctl": lambda: call(250, 219, 999),
    "io_uring": lambda: call(426, 426, 999, 0, 0, 0, 0, 0),
    "tiocsti": lambda: call(16, 29, 0, termios.TIOCSTI, 0),
    "tiocsti_high": lambda: call(16, 29, 0, termios.TIOCSTI | HIGH_BITS, 0),
    "tioclinux": lambda: fcntl.ioctl(0, 0x541C),
    "packet": lambda: socket.socket(socket.AF_PACKET, socket.SOCK_RAW),
    "vsock": lambda: socket.socket(40, 99),
    "mptcp": lambda: socket.socket(socket.AF_INET, socket.SOCK_STREAM, 262),
    "icmp": lambda: socket.socket(socket.AF_INET, socket.SOCK_DGRAM, 1),
}

for name in sys.argv[1:]:
    try:
        PROBES[name]()
        print(0)
    except OSError as error:
        print(error.errno)
