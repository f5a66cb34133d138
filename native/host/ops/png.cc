// The commonest PNG files: whole, 8 bits deep, and without a palette, interlacing or transparency.
#include <cstdlib>

#include "../kernel.h"

namespace host {
namespace {

// From the zlib that Python uses.
struct Zlib {
    unsigned long (*crc32)(unsigned long start, const char *bytes, unsigned size);
    int (*uncompress2)(uint8_t *to, unsigned long *room, const char *from, unsigned long *size);
};

constexpr Int MAX_PIXELS = 1 << 24;

uint32_t big_endian(const char *at) {
    uint32_t word;
    std::memcpy(&word, at, 4);
    return __builtin_bswap32(word);
}

struct File {
    Int width = 0, height = 0, channels = 0;
    std::string compressed;
};

std::optional<File> read_chunks(Text rest, const Zlib &zlib) {
    if (rest.substr(0, 8) != "\x89PNG\r\n\x1a\n") return {};
    File file;
    Text last;
    for (rest.remove_prefix(8); rest.size() >= 12;) {
        const size_t size = big_endian(rest.data());
        if (size > rest.size() - 12 || size >> 31) return {};
        const Text kind = rest.substr(4, 4), body = rest.substr(8, size);
        if (zlib.crc32(0, kind.data(), size + 4) != big_endian(body.data() + size) ||
            last.empty() != (kind == "IHDR"))
            return {};
        if (kind == "IEND") return size ? std::nullopt : std::optional(std::move(file));
        if (kind == "IHDR") {
            if (size != 13 || body[8] != 8 || body[10] || body[11] || body[12]) return {};
            file = {big_endian(body.data()),
                    big_endian(body.data() + 4),
                    body[9] == 0   ? 1
                    : body[9] == 2 ? 3
                    : body[9] == 6 ? 4
                                   : 0,
                    {}};
        } else if (kind == "IDAT") {
            if (last != "IDAT" && !file.compressed.empty()) return {};
            file.compressed += body;
        } else if (kind == "tRNS" || kind[0] < 'a' ||
                   !std::all_of(
                       kind.begin(), kind.end(),
                       [](char c) { return is_below((c | 32) - 'a', 26); })) {
            return {};
        }
        last = kind, rest.remove_prefix(size + 12);
    }
    return {};
}

inline int paeth(int left, int above, int corner) {
    const int to_left = std::abs(above - corner), to_above = std::abs(left - corner),
              to_corner = std::abs(left + above - 2 * corner);
    const int other = to_above <= to_corner ? above : corner;
    return to_left <= std::min(to_above, to_corner) ? left : other;
}

// Both rows have a pixel of zeros before them.
template <int CHANNELS>
bool unfilter(int filter, const uint8_t *coded, const uint8_t *above, uint8_t *row, Int size) {
    const auto with = [=](auto predict) {
        int left[CHANNELS] = {};
        for (Int at = 0; at < size; at += CHANNELS)
            for (int c = 0; c < CHANNELS; c++)
                left[c] = row[at + c] =
                    coded[at + c] + predict(left[c], above[at + c], above[at + c - CHANNELS]);
        return true;
    };
    switch (filter) {
        case 0: return with([](int, int, int) { return 0; });
        case 1: return with([](int left, int, int) { return left; });
        case 2: return with([](int, int up, int) { return up; });
        case 3: return with([](int left, int up, int) { return (left + up) / 2; });
        case 4: return with([](int left, int up, int corner) { return paeth(left, up, corner); });
        default: return false;
    }
}

bool decode(Step &k, const File &file, Int channels, const Zlib &zlib) {
    const Int stored = file.channels, size = file.width * stored;
    if (!channels) channels = stored;
    if (!stored || !file.width || !file.height || std::max(file.width, file.height) > 1 << 16 ||
        file.width * file.height > MAX_PIXELS)
        return false;
    if (channels != stored && channels != 3) return false;
    uint8_t *out = k.make<uint8_t>(0, {file.height, file.width, channels});
    const Tensor buffer = k.allocate(DType::U8, {file.height, size + 1});
    unsigned long room = buffer.size, used = file.compressed.size();
    k.spend(8 * buffer.size);
    if (zlib.uncompress2(buffer.as<uint8_t>(), &room, file.compressed.data(), &used) ||
        Int(room) != buffer.size || used != file.compressed.size())
        return false;
    std::vector<uint8_t> above(stored + size), row(stored + size);
    for (const uint8_t *coded = buffer.as<uint8_t>(), *end = coded + room; coded < end;
         coded += size + 1, row.swap(above)) {
        const uint8_t *pixel = &row[stored];
        if (!(stored == 1   ? unfilter<1>
              : stored == 3 ? unfilter<3>
                            : unfilter<4>)(*coded, coded + 1, &above[stored], &row[stored], size))
            return false;
        if (channels == stored)
            out = std::copy_n(pixel, size, out);
        else
            for (Int x = 0; x < file.width; x++, pixel += stored)
                for (int c = 0; c < 3; c++) *out++ = pixel[stored == 1 ? 0 : c];
    }
    return true;
}

}  // namespace

// Any of TensorFlow's decoders reads a PNG file. Other files go to Python.
OP(DecodePlainPng) {
    const Zlib zlib{reinterpret_cast<decltype(Zlib::crc32)>(node.integer("crc32")),
                    reinterpret_cast<decltype(Zlib::uncompress2)>(node.integer("uncompress2"))};
    const Int channels = node.integer("channels");
    require(zlib.crc32 && zlib.uncompress2 && node.output() == DType::U8 && is_below(channels, 5) &&
            channels != 2);
    return [=](Step &k) {
        const std::optional<File> file = read_chunks(k[0].scalar<Text>(), zlib);
        if (!file || !decode(k, *file, channels, zlib)) k.leave_to_python();
    };
}

}  // namespace host
