// A new schedule starts with the reader's time zone.

for (const field of document.querySelectorAll('input[name="zone"]')) {
  field.defaultValue ||= Intl.DateTimeFormat().resolvedOptions().timeZone;
}
