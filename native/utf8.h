#pragma once
#include <cstdint>
#include <string>

inline void append_utf8(std::string &text, uint32_t point) {
    const int trailing = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    text += static_cast<char>((trailing ? 0xff80 >> trailing : 0) | point >> 6 * trailing);
    for (int shift = 6 * (trailing - 1); shift >= 0; shift -= 6)
        text += static_cast<char>(0x80 | (point >> shift & 0x3f));
}
