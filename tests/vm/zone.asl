// A thermal zone whose temperature, in degrees Celsius, is the byte at I/O port 0xE0 (qemu's pc-testdev).
DefinitionBlock ("", "SSDT", 2, "THERMO", "ZONE", 1)
{
    OperationRegion (\HEAT, SystemIO, 0xE0, 1)
    Field (\HEAT, ByteAcc, NoLock, Preserve) { DEGC, 8 }
    ThermalZone (\_TZ.TSOC)
    {
        Method (_TMP) { Return (\DEGC * 10 + 2732) }
        Method (_CRT) { Return (4732) }  // 200 C: Linux wants a trip point, and must not reach it.
    }
}
