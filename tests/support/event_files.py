"""Writes TensorBoard event files, with a checksum of its own so that ours is really tested."""

import struct


def _crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def _masked(data):
    crc = _crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def header(length):
    packed = struct.pack("<Q", length)
    return packed + _masked(packed)


def record(payload):
    return header(len(payload)) + payload + _masked(payload)


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def number_field(field, number):
    return varint(field << 3) + varint(number)


def bytes_field(field, data):
    return varint(field << 3 | 2) + varint(len(data)) + data


def event(body, step=0, time=1.0):
    return record(
        b"\x09" + struct.pack("<d", time) + (number_field(2, step) if step else b"") + body
    )


def _summary(tag, value, step, time=1.0):
    return event(bytes_field(5, bytes_field(1, bytes_field(1, tag.encode()) + value)), step, time)


def scalar(tag, value, step, time=1.0):
    return _summary(tag, b"\x15" + struct.pack("<f", value), step, time)


def tensor(tag, dtype, body, step):
    return _summary(tag, bytes_field(8, number_field(1, dtype) + body), step)


def text(tag, content):
    return tensor(tag, 7, bytes_field(8, content.encode()), 0)


def restart(step):
    return event(bytes_field(7, number_field(1, 1)), step)


VERSION = event(bytes_field(3, b"brain.Event:2"))
